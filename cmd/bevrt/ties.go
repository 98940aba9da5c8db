package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// trial judges the outputs of one run. It gives ties in a TopK the benefit of the doubt,
// and nothing else.
type trial struct {
	env    *environment
	flags  *engineFlags
	judge  judge
	graph  *graph.Graph
	inputs bevrt.Inputs
	names  []string
	want   map[string]*tensor.Tensor
}

// maxCutTies is how many other choices at the cut of a ranking are tried. Each costs a run.
const maxCutTies = 4

func (t trial) check(got bevrt.Outputs) (verdict, error) {
	v := t.judge.checkAll(t.names, got, t.want)
	if v.faults == nil {
		return v, nil
	}
	rankings, err := t.rankings()
	if err != nil {
		return v, err
	}
	for _, r := range rankings {
		if paired, ok := t.judge.checkPaired(t.names, got, t.want, r.scores); ok {
			if v = paired; v.faults == nil {
				return v, nil
			}
		}
		for _, tie := range t.cutTies(r) {
			if other, err := t.checkOtherChoice(r, tie); other.faults == nil || err != nil {
				return other, err
			}
		}
	}
	return v, nil
}

// run computes the named tensors of g, or its outputs.
func (t trial) run(g *graph.Graph, names ...string) (bevrt.Outputs, error) {
	defer t.env.closeSince(len(t.env.closers))
	engine, err := t.flags.compile(t.env, g, bevrt.WithOutputs(names...))
	if err != nil {
		return nil, err
	}
	return engine.Run(t.env.ctx, t.inputs)
}

// ranking is what a TopK node read and returned.
type ranking struct {
	node                        int
	candidates, scores, indices *tensor.Tensor
}

// rankings leaves out scores that come straight from an input: nothing has rounded them.
func (t trial) rankings() (list []ranking, err error) {
	var names []string
	for i, n := range t.graph.Nodes {
		if n.OpType == "TopK" && n.Input(0) != nil && n.Input(0).Producer != nil && len(n.Outputs) == 2 && !slices.Contains(n.Outputs, nil) {
			list, names = append(list, ranking{node: i}), append(names, n.Inputs[0].Name, n.Outputs[0].Name, n.Outputs[1].Name)
		}
	}
	if list == nil {
		return nil, nil
	}
	values, err := t.run(t.graph, names...)
	if err != nil {
		return nil, err
	}
	for i := range list {
		list[i].candidates, list[i].scores, list[i].indices = values[names[3*i]], values[names[3*i+1]], values[names[3*i+2]]
	}
	return list, nil
}

// cutTie is a candidate that missed the cut, though it ties with the proposal in some place.
type cutTie struct {
	place, candidate int
	score, gap       float64
}

// cutTies lists the closest ones of a single ranking.
func (t trial) cutTies(r ranking) (ties []cutTie) {
	single := r.scores.Size() > 0 && slices.Contains(r.candidates.Shape(), r.candidates.Size())
	if t.judge.byL2 || !single || !tensor.Floats.Has(r.scores.Type()) {
		return nil
	}
	tolerance := t.judge.tolerance(r.scores)
	candidates, scores := tensor.Values[float64](r.candidates), tensor.Values[float64](r.scores)
	for _, chosen := range tensor.Values[int64](r.indices) {
		candidates[chosen] = math.NaN()
	}
	for place := max(len(scores)-maxCutTies, 0); place < len(scores); place++ {
		for candidate, score := range candidates {
			if gap := math.Abs(score - scores[place]); gap <= tolerance.Abs+tolerance.Rel*math.Abs(score) {
				ties = append(ties, cutTie{place, candidate, score, gap})
			}
		}
	}
	slices.SortStableFunc(ties, func(a, b cutTie) int { return cmp.Compare(a.gap, b.gap) })
	return ties[:min(len(ties), maxCutTies)]
}

// checkOtherChoice runs the model with the tie decided the other way. Through self-attention
// one other proposal nudges all the rest, so leaving it out of the comparison would not do.
func (t trial) checkOtherChoice(r ranking, tie cutTie) (verdict, error) {
	scores, indices := r.scores.Clone(), r.indices.Clone()
	tensor.Store(scores, tie.place, []float64{tie.score})
	tensor.Store(indices, tie.place, []int64{int64(tie.candidate)})
	g := t.graph.Clone()
	chosen := g.Nodes[r.node].Outputs
	g.Replace(map[*graph.Value]*graph.Value{
		chosen[0]: graph.Constant(chosen[0].Name, scores), chosen[1]: graph.Constant(chosen[1].Name, indices),
	})
	got, err := t.run(g)
	if err != nil {
		return verdict{}, err
	}
	v := t.judge.checkAll(t.names, got, t.want)
	if paired, ok := t.judge.checkPaired(t.names, got, t.want, scores); ok && v.faults != nil {
		v = paired
		v.note += "; "
	}
	v.note += fmt.Sprintf("the expected values keep the other side of a tie at the cut, %.2g apart, so that side was checked", tie.gap)
	return v, nil
}

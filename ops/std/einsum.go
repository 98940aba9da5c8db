package std

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// einsum becomes a chain of matrix products, from left to right.
type einsum struct {
	Equation string `attr:"equation,required"`
}

// labels names a tensor's axes. Those under an ellipsis count down to 1 at its end, below every letter.
type labels []byte

// term is an operand and its labels.
type term struct {
	*graph.Value
	labels labels
}

func (l labels) has(label byte) bool { return slices.Contains(l, label) }

// split returns the labels that are in other, and those that are not.
func (l labels) split(other labels) (inside, outside labels) {
	for _, label := range l {
		if other.has(label) {
			inside = append(inside, label)
		} else {
			outside = append(outside, label)
		}
	}
	return inside, outside
}

// places returns where each of the wanted labels is.
func (l labels) places(wanted labels) []int {
	places := make([]int, len(wanted))
	for i, label := range wanted {
		places[i] = slices.Index(l, label)
	}
	return places
}

// parseLabels reads one term, whose ellipsis stands for the given number of axes.
func parseLabels(text string, hidden int) (labels, bool) {
	before, after, found := strings.Cut(text, "...")
	parsed := labels(before)
	for ; found && hidden > 0; hidden-- {
		parsed = append(parsed, byte(hidden))
	}
	notLetter := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }
	return append(parsed, after...), !strings.ContainsFunc(before+after, notLetter)
}

// parseEquation returns the labels of inputs of the given ranks, and of the output.
func parseEquation(equation string, ranks []int) (inputs []labels, output labels, err error) {
	left, right, explicit := strings.Cut(strings.Join(strings.Fields(equation), ""), "->")
	texts, hidden := strings.Split(left, ","), 0
	if len(texts) != len(ranks) {
		return nil, nil, fmt.Errorf("equation %.80q has %d terms for %d inputs", equation, len(texts), len(ranks))
	}
	for i, text := range texts {
		spare := ranks[i] - len(strings.Replace(text, "...", "", 1))
		parsed, ok := parseLabels(text, spare)
		if !ok || len(parsed) != ranks[i] {
			return nil, nil, fmt.Errorf("term %.80q does not suit input %d, of rank %d", text, i, ranks[i])
		}
		inputs, hidden = append(inputs, parsed), max(hidden, spare)
	}
	if !explicit { // the ellipsis, then the letters that occur once, sorted
		right = "..."
		for letter := 'A'; letter <= 'z'; letter++ {
			if strings.Count(left, string(letter)) == 1 {
				right += string(letter)
			}
		}
	}
	output, ok := parseLabels(right, hidden)
	_, unknown := output.split(slices.Concat(inputs...))
	if !ok || len(unknown) > 0 || len(output) > tensor.MaxRank || len(slices.Compact(slices.Sorted(slices.Values(output)))) != len(output) {
		return nil, nil, fmt.Errorf("the output %.80q must list letters of the inputs, each once", right)
	}
	return inputs, output, nil
}

func (e einsum) Expand(p ops.Patch) error {
	b, in, err := rankedOperands(p, max(1, len(p.Node().Inputs)), ops.Many)
	if err != nil {
		return err
	}
	ranks := make([]int, len(in))
	for i, v := range in {
		ranks[i] = v.Rank()
	}
	inputs, output, err := parseEquation(e.Equation, ranks)
	if err != nil {
		return err
	}
	lastUse := map[byte]int{}
	for i, l := range append(inputs, output) {
		for _, label := range l {
			lastUse[label] = i
		}
	}
	y := b.diagonal(term{in[0], inputs[0]})
	for i := 1; i < len(in); i++ {
		next := b.diagonal(term{in[i], inputs[i]})
		needed := slices.DeleteFunc(slices.Concat(y.labels, next.labels), func(label byte) bool { return lastUse[label] <= i })
		y = b.contract(b.sumAllBut(y, slices.Concat(needed, next.labels)), b.sumAllBut(next, slices.Concat(needed, y.labels)), needed)
	}
	return b.result(b.arrange(b.sumAllBut(y, output), output))
}

// diagonal joins the axes that share a label.
func (b builder) diagonal(t term) term {
	for axis := len(t.labels) - 1; axis > 0; axis-- {
		if twin := slices.Index(t.labels, t.labels[axis]); twin < axis {
			row := b.along(b.coordinates(t.Value, twin), twin, len(t.labels))
			column := b.along(b.coordinates(t.Value, axis), axis, len(t.labels))
			t.Value = b.Add(Reduce{Fn: ReduceSum, Axes: []int{axis}}, b.keep(b.binary(Equal, row, column), t.Value, 0))
			t.labels = slices.Delete(slices.Clone(t.labels), axis, axis+1)
		}
	}
	return t
}

func (b builder) sumAllBut(t term, needed labels) term {
	kept, summed := t.labels.split(needed)
	if len(summed) == 0 {
		return t
	}
	return term{b.Add(Reduce{Fn: ReduceSum, Axes: t.labels.places(summed)}, t.Value), kept}
}

func (b builder) arrange(t term, order ...labels) *graph.Value {
	return b.transpose(t.Value, t.labels.places(slices.Concat(order...))...)
}

// contract multiplies two terms and sums over the labels that they share and nothing else needs.
func (b builder) contract(x, y term, needed labels) term {
	shared, rows := x.labels.split(y.labels)
	_, columns := y.labels.split(x.labels)
	batch, depth := shared.split(needed)
	left, right, n := b.arrange(x, batch, rows, depth), b.arrange(y, batch, depth, columns), len(batch)
	matrices := func(v *graph.Value, first, second labels) *graph.Value {
		return b.merge(b.merge(v, n, n+len(first)), n+1, n+1+len(second))
	}
	product := b.Add(MatMul{}, matrices(left, rows, depth), matrices(right, depth, columns))
	product = b.reshapeTo(product, b.extents(product, 0, n), b.extents(left, n, n+len(rows)), b.extents(right, n+len(depth), tensor.MaxRank))
	return term{product, slices.Concat(batch, rows, columns)}
}

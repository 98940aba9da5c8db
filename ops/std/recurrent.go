package std

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

func recurrentOps() []ops.Def {
	var defs []ops.Def
	for _, kind := range []cellKind{rnnCell, gruCell, lstmCell} {
		defs = append(defs, composite(cellRules[kind].name, recurrentNode{Kind: kind}).Ignoring("output_sequence"))
	}
	return defs
}

type cellKind int

const (
	rnnCell cellKind = iota
	gruCell
	lstmCell
)

var cellRules = [...]struct {
	name                  string
	gates, inputs, states int
	activations           []string
}{
	rnnCell:  {"RNN", 1, 6, 1, []string{"Tanh"}},
	gruCell:  {"GRU", 3, 6, 1, []string{"Sigmoid", "Tanh"}},
	lstmCell: {"LSTM", 4, 8, 2, []string{"Sigmoid", "Tanh", "Tanh"}},
}

// The inputs of RNN, GRU and LSTM.
const (
	CellInput = iota
	CellWeights
	CellRecurrence
	CellBias
	CellLengths
	CellHidden
	CellMemory
	CellPeepholes
)

// recurrentNode is RNN, GRU or LSTM as it is written. It leaves the input's share of the
// gates to one matrix product, and only the steps through time to [Recurrence].
type recurrentNode struct {
	Kind              cellKind
	Hidden            int       `attr:"hidden_size"`
	Direction         string    `attr:"direction,oneof=forward|reverse|bidirectional"`
	BatchFirst        bool      `attr:"layout"`
	Activations       []string  `attr:"activations"`
	Alphas            []float32 `attr:"activation_alpha"`
	Betas             []float32 `attr:"activation_beta"`
	Clip              *float32  `attr:"clip"`
	LinearBeforeReset bool      `attr:"linear_before_reset"`
	InputForget       bool      `attr:"input_forget"`
}

func (n recurrentNode) Expand(p ops.Patch) error {
	rule := cellRules[n.Kind]
	b, in, err := operands(p, 3, rule.inputs)
	if err != nil {
		return err
	}
	op := Recurrence{node: n, directions: 1, limit: math.Inf(1)}
	if n.Direction == "bidirectional" {
		op.directions = 2
	}
	if n.Clip != nil {
		op.limit = float64(*n.Clip)
	}
	if op.functions, err = n.functions(op.directions); err != nil {
		return err
	}
	timeFirst := func(v *graph.Value) *graph.Value {
		if v == nil || !n.BatchFirst {
			return v
		}
		return b.transpose(v, 1, 0, 2)
	}
	for i := CellHidden; i < CellHidden+rule.states; i++ {
		in[i] = timeFirst(in[i])
	}
	in[CellInput] = b.Add(MatMul{}, b.unsqueeze(timeFirst(in[CellInput]), 1), b.transpose(in[CellWeights], 0, 2, 1))
	in[CellWeights] = nil
	out := b.AddN(op, 1+rule.states, in...)
	if n.BatchFirst {
		out[0] = b.transpose(out[0], 2, 0, 1, 3)
	}
	for i := 1; i < len(out); i++ {
		out[i] = timeFirst(out[i])
	}
	return b.result(out...)
}

// functions resolves the activations of every direction. Each takes the next parameters that it needs.
func (n recurrentNode) functions(directions int) ([]Unary, error) {
	names := slices.Repeat(cellRules[n.Kind].activations, directions)
	if n.Activations != nil && len(n.Activations) < len(names) {
		return nil, fmt.Errorf("it has %d activations, want %d", len(n.Activations), len(names))
	}
	copy(names, n.Activations)
	next := func(list *[]float32, parameter *float32) {
		if *parameter != 0 && len(*list) > 0 {
			*parameter, *list = (*list)[0], (*list)[1:]
		}
	}
	choices := []Unary{
		{Fn: Relu}, {Fn: Tanh}, {Fn: Sigmoid}, {Fn: Softsign}, {Fn: Softplus},
		{LeakyRelu, 0.01, 0}, {ThresholdedRelu, 1, 0}, {Elu, 1, 0}, {HardSigmoid, 0.2, 0.5},
	}
	functions := make([]Unary, len(names))
	for i, name := range names {
		choice := slices.IndexFunc(choices, func(u Unary) bool { return strings.EqualFold(u.String(), name) })
		if choice < 0 {
			return nil, fmt.Errorf("activation %.80q is not supported; use one of %v", name, choices)
		}
		functions[i] = choices[choice]
		next(&n.Alphas, &functions[i].Alpha)
		next(&n.Betas, &functions[i].Beta)
	}
	return functions, nil
}

// Recurrence steps a cell through time. Input 0 is the input's share of the gates,
// [time,directions,batch,gates·hidden]; the others are the node's, with time first.
type Recurrence struct {
	node       recurrentNode
	directions int
	limit      float64
	functions  []Unary
}

func (r Recurrence) String() string { return cellRules[r.node.Kind].name }

// Infer checks every input against the hidden size.
func (r Recurrence) Infer(c *ops.Check) error {
	x, rule := c.Input(CellInput, tensor.Floats, "[T,_,N,_]"), &cellRules[r.node.Kind]
	directions, hidden := graph.Fixed(r.directions), typed(c, CellRecurrence, x, "[_,_,H]").Dim(2)
	if stated := r.node.Hidden; stated != 0 {
		hidden = c.Same(hidden, graph.Fixed(stated), "the width of R and hidden_size")
	}
	times := func(n int) graph.Dim { return hidden.Mul(graph.Fixed(n)) }
	time, batch := x.Dim(0), x.Dim(2)
	shaped(c, CellInput, "products of X and W", graph.Shape{time, directions, batch, times(rule.gates)})
	shaped(c, CellRecurrence, "recurrence weights", graph.Shape{directions, times(rule.gates), hidden})
	shaped(c, CellBias, "biases", graph.Shape{directions, times(2 * rule.gates)})
	shaped(c, CellPeepholes, "peepholes", graph.Shape{directions, times(3)})
	if c.Has(CellLengths) {
		c.Input(CellLengths, tensor.Indices, "[N]")
	}
	c.Output(0, x.Type, time, directions, batch, hidden)
	for i := range rule.states {
		shaped(c, CellHidden+i, "initial states", graph.Shape{directions, batch, hidden})
		c.Output(1+i, x.Type, directions, batch, hidden)
	}
	return c.Err()
}

// UsualCell is a GRU or an LSTM with its standard activations and no other option.
type UsualCell struct {
	LSTM, Reverse, LinearBeforeReset bool
}

// Usual returns the cell, if it is such a one.
func (r Recurrence) Usual() (UsualCell, bool) {
	n := &r.node
	standard, _ := recurrentNode{Kind: n.Kind}.functions(r.directions)
	return UsualCell{n.Kind == lstmCell, n.Direction == "reverse", n.LinearBeforeReset},
		n.Kind != rnnCell && n.Clip == nil && !n.InputForget && slices.Equal(r.functions, standard)
}

// cell is one direction's parameters and one sample's state.
type cell struct {
	weights, bias, peepholes []float64 // bias is the recurrence's own
	functions                []Unary
	hidden, memory, spare    []float64
}

// Reference takes one sample at a time through its sequence.
func (r Recurrence) Reference(c *ops.Call) error {
	time, batch, width, size := c.In(0).Dim(0), c.In(0).Dim(2), c.In(0).Dim(3), c.In(CellRecurrence).Dim(2)
	orZeros := func(i, n int) []float64 {
		if c.In(i) == nil {
			return zeros[float64](c, r.directions*n)
		}
		return floats(c, i)
	}
	x, weights, lengths := floats(c, CellInput), floats(c, CellRecurrence), c.Ints(CellLengths)
	bias, peepholes := orZeros(CellBias, 2*width), orZeros(CellPeepholes, 3*size)
	hidden, memory := orZeros(CellHidden, batch*size), orZeros(CellMemory, batch*size)
	y, spare := zeros[float64](c, time*r.directions*batch*size), ops.Scratch[float64](c, size)
	for line := range r.directions * batch {
		d, length := line/batch, at(lengths, line%batch, time)
		if length < 0 || length > time {
			return fmt.Errorf("sequence length %d is out of range [0, %d]", length, time)
		}
		k := cell{
			weights[d*width*size:], bias[(2*d+1)*width:], peepholes[d*3*size:], r.functions[d*len(r.functions)/r.directions:],
			hidden[line*size:][:size], memory[line*size:][:size], spare,
		}
		if length == 0 { // the standard is silent, and ONNX Runtime gives zeros
			clear(k.hidden)
			clear(k.memory)
		}
		for t := range length {
			if err := c.Err(); err != nil {
				return err
			}
			if d == 1 || r.node.Direction == "reverse" {
				t = length - 1 - t
			}
			row := t*r.directions*batch + line
			gates := x[row*width:][:width]
			addScaled(gates, bias[2*d*width:], 1)
			r.step(&k, gates)
			copy(y[row*size:], k.hidden)
		}
	}
	store(c.Out(0), 0, y...)
	store(c.Out(1), 0, hidden...)
	store(c.Out(2), 0, memory...)
	return nil
}

// step updates a cell's state, given the input's share of its gates.
func (r Recurrence) step(k *cell, gates []float64) {
	size, node := len(k.hidden), &r.node
	share := func(i int, state []float64) float64 { return dot(state, k.weights[i*size:]) + k.bias[i] }
	activate := func(function int, x float64) float64 {
		return k.functions[function].Apply(min(max(x, -r.limit), r.limit))
	}
	for i := range gates {
		if node.Kind != gruCell || i < 2*size {
			gates[i] += share(i, k.hidden)
		}
	}
	switch node.Kind {
	case rnnCell:
		for j := range size {
			k.hidden[j] = activate(0, gates[j])
		}
	case gruCell: // update, reset, candidate
		for j := range size {
			k.spare[j] = activate(0, gates[size+j]) * k.hidden[j]
		}
		for j := range size {
			if node.LinearBeforeReset {
				gates[2*size+j] += activate(0, gates[size+j]) * share(2*size+j, k.hidden)
			} else {
				gates[2*size+j] += share(2*size+j, k.spare)
			}
		}
		for j := range size {
			update := activate(0, gates[j])
			k.hidden[j] = (1-update)*activate(1, gates[2*size+j]) + update*k.hidden[j]
		}
	case lstmCell: // input, output, forget, candidate
		for j := range size {
			gate := func(i int) float64 { return activate(0, gates[i*size+j]+k.peepholes[i*size+j]*k.memory[j]) }
			input, forget := gate(0), gate(2)
			if node.InputForget {
				forget = 1 - input
			}
			k.memory[j] = forget*k.memory[j] + input*activate(1, gates[3*size+j])
			k.hidden[j] = gate(1) * k.functions[2].Apply(k.memory[j])
		}
	}
}

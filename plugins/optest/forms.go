package optest

import (
	"slices"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// form is one way of presenting a case to a kernel.
type form struct {
	name string
	// constant overrides the case's choice of constant inputs.
	constant func(input int) bool
	// symbolic is the number of leading axes that have symbols in each run-time input.
	symbolic     int
	channelsLast bool
	// slack says what gaps the inputs are offered with. With any, outputs have gaps too.
	slack   ops.Slack
	inPlace bool
}

var (
	plain        = form{name: "as written"}
	pitched      = form{name: "channels-last with gaps between rows", channelsLast: true, slack: ops.Pitched}
	symbolicRows = form{name: "with a symbolic first axis", symbolic: 1}
	allSymbolic  = form{name: "with symbolic shapes", symbolic: tensor.MaxRank}
	inPlace      = form{name: "in place", inPlace: true}

	forms = []form{
		plain,
		{name: "without constants", constant: func(int) bool { return false }},
		{name: "constant but for input 0", constant: func(input int) bool { return input > 0 }},
		symbolicRows,
		allSymbolic,
		{name: "channels-last", channelsLast: true},
		pitched,
		{name: "with gaps between rows and planes", slack: ops.Rows},
		{name: "with gaps between elements", slack: ops.Strided},
		inPlace,
	}
)

// hides reports that the form withholds something that a shape rule may insist on knowing.
func (f form) hides() bool { return f.constant != nil || f.symbolic > 0 }

// values describes a case's inputs as a model would.
func (f form) values(c *Case) []*graph.Value {
	values, symbols := make([]*graph.Value, len(c.In)), map[int]graph.Dim{}
	for i, t := range c.In {
		if t == nil {
			continue
		}
		values[i] = graph.Constant(inputName(i), t)
		if f.constant == nil && slices.Contains(c.Const, i) || f.constant != nil && f.constant(i) {
			continue
		}
		values[i].Const = nil
		for axis, extent := range t.Shape()[:min(f.symbolic, t.Rank())] {
			if _, ok := symbols[extent]; !ok {
				symbols[extent] = (&graph.Symbol{Name: string(rune('a' + len(symbols)))}).Dim()
			}
			values[i].Shape[axis] = symbols[extent]
		}
	}
	return values
}

// offer returns the window in which an input is offered to the kernel.
func (f form) offer(t *tensor.Tensor) tensor.Window {
	switch {
	case f.channelsLast && t.Rank() > 1:
		return spread(t.Shape(), ops.Layout{Order: tensor.ChannelsLast(t.Rank()), Slack: f.slack})
	case f.slack != ops.Dense || slices.ContainsFunc(t.Window().Strides(), func(stride int) bool { return stride < 0 }):
		return spread(t.Shape(), ops.Layout{Slack: f.slack})
	}
	return tensor.Strided(t.Shape(), t.Window().Strides(), 0)
}

// within returns the window that a tensor gets when the kernel chooses its layout.
func (f form) within(shape tensor.Shape, layout ops.Layout) tensor.Window {
	layout.Slack = min(layout.Slack, f.slack)
	return spread(shape, layout)
}

// spread returns a window that uses all of a layout's slack. Its gaps are odd, to defeat alignment.
func spread(shape tensor.Shape, layout ops.Layout) tensor.Window {
	strides, stride := make([]int, len(shape)), 1
	if layout.Slack == ops.Strided {
		stride = 2
	}
	for i := len(shape) - 1; i >= 0; i-- {
		axis := i
		if layout.Order != nil {
			axis = layout.Order[i]
		}
		strides[axis], stride = stride, stride*max(shape[axis], 1)
		if layout.Slack >= ops.Rows || layout.Slack == ops.Pitched && i == len(shape)-1 {
			stride += 3
		}
	}
	return tensor.Strided(shape, strides, min(int(layout.Slack), 1))
}

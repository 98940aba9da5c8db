package ops_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// rule is an operator with only a shape rule.
type rule func(c *ops.Check)

func (r rule) Infer(c *ops.Check) error { r(c); return c.Err() }
func (rule) Reference(*ops.Call) error  { return nil }

func infer(r rule, shapes ...graph.Shape) string {
	var inputs []*graph.Value
	for _, shape := range shapes {
		inputs = append(inputs, graph.Input("", tensor.Float32, shape...))
	}
	out := new(graph.Value)
	if err := ops.Infer(r, inputs, []*graph.Value{out}); err != nil {
		return err.Error()
	}
	return out.String()
}

func TestShapeRules(t *testing.T) {
	n, m, of := (&graph.Symbol{Name: "n"}).Dim(), (&graph.Symbol{Name: "m"}).Dim(), graph.ShapeOf
	product := rule(func(c *ops.Check) {
		c.Arity(2, 2)
		c.Input(0, tensor.Floats, "[...,M,K]")
		c.Input(1, tensor.Float32, "[K, _, 4]")
		c.Output(0, tensor.Int8, c.Named("M"), c.Named("K"))
	})
	broadcast := rule(func(c *ops.Check) { c.Output(0, tensor.Int8, c.Broadcast(c.In(0).Shape, c.In(1).Shape)...) })
	for want, got := range map[string]string{
		"int8[2,3]":                                     infer(product, of(9, 2, 3), of(3, 7, 4)),
		"int8[n,3]":                                     infer(product, graph.Shape{n, m}, of(3, 7, 4)),
		"input 0 is [3], want [...,M,K]":                infer(product, of(3), of(3, 7, 4)),
		"input 1 is [3,7,5], want [K, _, 4]":            infer(product, of(2, 3), of(3, 7, 5)),
		"input 1 is [1,7,4], want [K, _, 4] with K = 3": infer(product, of(2, 3), of(1, 7, 4)),
		"input 1 is missing":                            infer(product, of(2, 3)),
		"it has 3 inputs, want at most 2":               infer(product, nil, nil, nil),
		"int8[5,n,3,n,?]":                               infer(broadcast, graph.Shape{graph.Fixed(5), graph.Fixed(1), n, n, n}, graph.Shape{n, graph.Fixed(3), n, m}),
		"shapes [2] and [3] do not broadcast":           infer(broadcast, of(2), of(3)),
		"input 0 is float32, want int32 or int64":       infer(func(c *ops.Check) { _ = c.Input(0, tensor.Indices, "").Shape[4] }, nil),
		"the operator has no output 0":                  infer(func(*ops.Check) {}),
		"the shape rule panicked: oops":                 infer(func(*ops.Check) { panic("oops") }),
		"output 0: shape [-2] has a negative extent":    infer(func(c *ops.Check) { c.Output(0, tensor.Int8, graph.Fixed(-2)) }),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzPattern(f *testing.F) {
	for _, pattern := range []string{"[]", "[N,4]", "[...,_,N,N]", "[...,...]", "[,9x"} {
		f.Add(pattern, uint8(2))
	}
	f.Fuzz(func(t *testing.T, pattern string, rank uint8) {
		got := infer(func(c *ops.Check) {
			c.Like(0, c.Input(0, tensor.Any, pattern))
		}, graph.ShapeOf(1, 2, 3, 4)[:rank%5])
		if strings.HasPrefix(got, "the shape rule panicked") {
			t.Error(got)
		}
	})
}

func TestLayoutFits(t *testing.T) {
	last := tensor.ChannelsLast(4)
	whole := tensor.Ordered(tensor.Shape{2, 8, 3, 5}, last)
	pixel := tensor.Ordered(tensor.Shape{8, 1, 1}, nil)
	for want, w := range map[ops.Slack]tensor.Window{
		ops.Dense:   whole,
		ops.Pitched: whole.Slice(1, 2, 4, 1),
		ops.Rows:    pixel.Broadcast(whole.Shape()),
		ops.Strided: tensor.RowMajor(2, 8, 3, 5),
	} {
		for slack := range ops.Strided + 1 {
			if fits := (ops.Layout{Order: last, Slack: slack}).Fits(&w); fits != (slack >= want) {
				t.Errorf("strides %v with slack %d: %v", w.Strides(), slack, fits)
			}
		}
	}
}

// Positive keeps the positive elements of a vector.
type Positive struct{}

func (Positive) Infer(c *ops.Check) error {
	c.Output(0, tensor.Float32, c.AtMost(c.Input(0, tensor.Float32, "[N]").Dim(0)))
	return c.Err()
}

func (Positive) Reference(c *ops.Call) error {
	kept := ops.Output[float32](c, 0)[:0]
	for _, x := range ops.Input[float32](c, 0) {
		if x > 0 {
			kept = append(kept, x)
		}
	}
	return c.Shrink(0, len(kept))
}

func ExampleEvaluate() {
	out, err := ops.Evaluate(Positive{}, 1, tensor.Vector[float32](3, -1, 0, 5))
	fmt.Println(out[0], tensor.Data[float32](out[0]), err)
	// Output: float32[2] [3 5] <nil>
}

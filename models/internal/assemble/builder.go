package assemble

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/boxes"
	"github.com/bevrt/bevrt/tensor"
)

// Builder grows a pipeline's graph. The first failure sticks, and [Builder.Finish] returns it.
type Builder struct {
	graph  graph.Graph
	stages map[string]string
	feeds  map[string]map[string]*graph.Value
	err    error
	// Stage is where the time of the nodes that are added next is counted.
	Stage string
}

// NewBuilder returns an empty graph.
func NewBuilder() *Builder {
	return &Builder{stages: map[string]string{}, feeds: map[string]map[string]*graph.Value{}}
}

// Varies is an extent of an input that may change from run to run.
const Varies = -1

// Input adds an input to the graph.
func (b *Builder) Input(name string, typ tensor.Type, extents ...int) *graph.Value {
	shape := graph.ShapeOf(extents...)
	for axis, extent := range extents {
		if extent == Varies {
			shape[axis] = (&graph.Symbol{Name: name}).Dim()
		}
	}
	return b.InputOf(name, typ, shape...)
}

// InputOf is [Builder.Input] for extents that several inputs share.
func (b *Builder) InputOf(name string, typ tensor.Type, shape ...graph.Dim) *graph.Value {
	v := graph.Input(name, typ, shape...)
	b.graph.Inputs = append(b.graph.Inputs, v)
	return v
}

// Output adds an output to the graph.
func (b *Builder) Output(name string, v *graph.Value) {
	b.graph.Outputs = append(b.graph.Outputs, graph.Port{Name: name, Value: v})
}

// AddN applies a parsed operator.
func (b *Builder) AddN(op any, outputs int, inputs ...*graph.Value) []*graph.Value {
	name := fmt.Sprintf("%s/%d", b.Stage, len(b.graph.Nodes))
	b.stages[name] = b.Stage
	return b.graph.Add(name, op, outputs, inputs...)
}

// Add is [Builder.AddN] for one output.
func (b *Builder) Add(op any, inputs ...*graph.Value) *graph.Value {
	return b.AddN(op, 1, inputs...)[0]
}

// Standard applies an ONNX operator as opset 13 defines it.
func (b *Builder) Standard(opType string, attrs graph.Attributes, outputs int, inputs ...*graph.Value) []*graph.Value {
	values := b.AddN(ops.Copy{}, outputs, inputs...)
	n := values[0].Producer
	n.Op, n.OpType, n.Attrs, n.Opset = nil, opType, attrs, 13
	return values
}

// Ints returns a constant vector.
func Ints(values ...int) *graph.Value {
	return graph.Constant(fmt.Sprint(values), tensor.Vector(tensor.Cast[int64](values)...))
}

// Reshape regroups a value's axes. One extent may be -1.
func (b *Builder) Reshape(v *graph.Value, shape ...int) *graph.Value {
	return b.Add(std.Reshape{}, v, Ints(shape...))
}

// RoundToHalves gives float32 values the precision of float16.
func (b *Builder) RoundToHalves(v *graph.Value) *graph.Value {
	return b.Add(std.Cast{To: tensor.Float32}, b.Add(std.Cast{To: tensor.Float16}, v))
}

// Rewrite applies the bundled plugins' rewrites, which must see a file by itself: the one for
// NVIDIA's sparse file gives it an input.
func (f *File) Rewrite() error {
	for _, def := range bevrt.DefaultOps() {
		if rewrite := def.Rewrite(); rewrite != nil {
			if err := cmp.Or(rewrite(f.Graph), f.Sort()); err != nil {
				return fmt.Errorf("%s: %w", f.Name, err)
			}
		}
	}
	return nil
}

// Values maps the names of a file's inputs to values.
type Values map[string]*graph.Value

// Join adds a file, and returns the named outputs. Each input takes the type that the file
// declares, and must have the shape that it declares.
func (b *Builder) Join(file *File, inputs Values, outputs ...string) []*graph.Value {
	fitted := Values{}
	for _, declared := range file.Inputs {
		if v := inputs[declared.Name]; v != nil {
			fitted[declared.Name] = b.Add(fit{fmt.Sprintf("input %q of %s", declared.Name, file.Name), declared.Type, declared.Shape.Ints(Varies)}, v)
		}
	}
	b.feeds[file.Name] = fitted
	first := len(b.graph.Nodes)
	results, err := b.graph.Inline(file.Name+":", file.Graph, fitted)
	if err != nil {
		b.err = cmp.Or(b.err, fmt.Errorf("%s: %w", file.Name, err))
	}
	for _, n := range b.graph.Nodes[first:] {
		b.stages[n.Name] = b.Stage
	}
	values := make([]*graph.Value, len(outputs))
	for i, name := range outputs {
		if values[i] = results[name]; values[i] == nil {
			b.err, values[i] = cmp.Or(b.err, fmt.Errorf("%s has no output %q", file.Name, name)), new(graph.Value)
		}
	}
	return values
}

// Split moves to another stage the nodes of the present one that match, and all that lead to them.
func (b *Builder) Split(stage string, matches func(*graph.Node) bool) {
	leads := map[*graph.Node]bool{}
	for _, n := range slices.Backward(b.graph.Nodes) {
		if b.stages[n.Name] != b.Stage || !leads[n] && !matches(n) {
			continue
		}
		b.stages[n.Name] = stage
		for _, v := range n.Inputs {
			if v != nil {
				leads[v.Producer] = true
			}
		}
	}
}

// Expect converts a value to a type, and makes it a load error if its shape is not the one that
// the parameters imply. What says which value it is.
func (b *Builder) Expect(what string, v *graph.Value, typ tensor.Type, shape ...int) *graph.Value {
	return b.Add(fit{what, typ, shape}, v)
}

// fit leaves nothing in the graph but a conversion. It is a node because shapes are only known
// once the Engine has inferred them.
type fit struct {
	what  string
	typ   tensor.Type
	shape []int
}

func (f fit) Expand(p ops.Patch) error {
	v := p.Node().Inputs[0]
	agree := func(have graph.Dim, want int) bool { return want == Varies || !have.Static() || have.Is(want) }
	if v.Ranked && !slices.EqualFunc(v.Shape, f.shape, agree) {
		return Mismatch("%s should have the shape %v, but has %v", f.what, tensor.Shape(f.shape), v.Shape)
	}
	if v.Type != f.typ {
		v = p.Add(std.Cast{To: f.typ}, v)
	}
	p.Replace(v)
	return nil
}

// Finish ends the graph with decoding and NMS. The decoder's thresholds come from the parameters.
func (b *Builder) Finish(p *Params, decode boxes.Decode, codes, scores, classes *graph.Value) (models.Pipeline, error) {
	decode.MinScore, decode.MinYawNorm = p.MinScore, p.MinYawNorms
	if decode.MinYawNorm == nil {
		decode.MinYawNorm = make([]float32, len(p.Classes))
	}
	rows := b.Add(decode, codes, scores, classes)
	if p.CircleRadius > 0 {
		rows = b.Add(boxes.CircleNMS{Radius: p.CircleRadius}, rows)
	}
	if p.IoU < 1 {
		groups := make([]int32, len(p.Classes))
		if i := slices.Index(p.Classes, Pedestrian); i >= 0 {
			groups[i] = 1 // people stand close to other things
		}
		rows = b.Add(boxes.IoUNMS{Threshold: p.IoU, Reach: p.IoUReach, Groups: groups}, rows)
	}
	b.Output(models.BoxesOutput, rows)
	return models.Pipeline{Graph: &b.graph, Stages: b.stages, Feeds: b.feeds}, b.err
}

// Pedestrian is the class that filters treat apart.
const Pedestrian = "pedestrian"

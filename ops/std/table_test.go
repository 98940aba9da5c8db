package std_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/tensor"
)

// nodeCase is one line of testdata/cases.txt, whose head describes the format.
type nodeCase struct {
	line     int
	name     string
	opset    int
	attrs    graph.Attributes
	in, want tensor.List
	wantErr  string
}

func readCases(t testing.TB) []nodeCase {
	t.Helper()
	text, err := os.ReadFile("testdata/cases.txt")
	if err != nil {
		t.Fatal(err)
	}
	var cases []nodeCase
	for i, line := range strings.Split(string(text), "\n") {
		if strings.TrimSpace(line) == "" || line[0] == '#' {
			continue
		}
		parts := strings.Split(line, "|")
		head := strings.Fields(parts[0])
		c := nodeCase{line: i + 1, name: head[0], opset: must(strconv.Atoi(head[1])), attrs: graph.Attributes{}, in: tensors(parts[1])}
		for _, attribute := range head[2:] {
			name, value, _ := strings.Cut(attribute, "=")
			c.attrs[name] = parseAttribute(value)
		}
		if message, fails := strings.CutPrefix(strings.TrimSpace(parts[2]), "! "); fails {
			c.wantErr = message
		} else {
			c.want = tensors(parts[2])
		}
		cases = append(cases, c)
	}
	return cases
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decode[T any](text string) (value T) {
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		panic(fmt.Errorf("%s: %w", text, err))
	}
	return value
}

func parseAttribute(text string) any {
	switch fraction := strings.Contains(text, "."); {
	case tensorText.MatchString(text):
		return tensors(text)[0]
	case text[0] == '"':
		return decode[string](text)
	case strings.HasPrefix(text, `["`):
		return decode[[]string](text)
	case text[0] == '[' && fraction:
		return decode[[]float32](text)
	case text[0] == '[':
		return decode[[]int64](text)
	case fraction:
		return decode[float32](text)
	}
	return decode[int64](text)
}

var (
	tensorText = regexp.MustCompile(`^(\w+)(\[[\d,]*\])=?(.*)$`)
	typeNames  = map[string]tensor.Type{
		"f16": tensor.Float16, "f32": tensor.Float32, "f64": tensor.Float64, "bool": tensor.Bool,
		"i8": tensor.Int8, "i16": tensor.Int16, "i32": tensor.Int32, "i64": tensor.Int64,
		"u8": tensor.Uint8, "u16": tensor.Uint16, "u32": tensor.Uint32, "u64": tensor.Uint64,
	}
)

// tensors parses a list such as "f32[2]=1,2 _ i64[]=3".
func tensors(text string) tensor.List {
	var list tensor.List
	for _, word := range strings.Fields(text) {
		if word == "_" {
			list = append(list, nil)
			continue
		}
		parts := tensorText.FindStringSubmatch(word)
		t := patterned(typeNames[parts[1]], decode[[]int](parts[2])...)
		for i, value := range strings.FieldsFunc(parts[3], func(r rune) bool { return r == ',' }) {
			switch {
			case tensor.Floats.Has(t.Type()):
				tensor.Store(t, i, []float64{must(strconv.ParseFloat(value, 64))})
			case tensor.Unsigned.Has(t.Type()):
				tensor.Store(t, i, []uint64{decode[uint64](value)})
			default:
				tensor.Store(t, i, []int64{decode[int64](value)})
			}
		}
		list = append(list, t)
	}
	return list
}

func patterned(typ tensor.Type, shape ...int) *tensor.Tensor {
	t := tensor.New(typ, shape...)
	for i := range t.Size() {
		value := float64((7*i + 3) % 11)
		if tensor.Floats.Has(typ) {
			value = (value - 5) / 4
		}
		tensor.Store(t, i, []float64{value})
	}
	return t
}

// binding says how a case's inputs reach its node.
type binding struct {
	constants bool // all but the first are constants
	symbolic  bool // the first has symbolic extents
}

// graph returns the case as a model, with the inputs to run it on.
func (c nodeCase) graph(b binding) (*graph.Graph, map[string]*tensor.Tensor) {
	g := &graph.Graph{Opsets: map[string]int{"": c.opset}}
	n, inputs := &graph.Node{Name: "node", OpType: c.name, Attrs: c.attrs}, map[string]*tensor.Tensor{}
	for i, t := range c.in {
		var v *graph.Value
		switch name := "x" + strconv.Itoa(i); {
		case t == nil:
		case b.constants && i > 0:
			v = graph.Constant(name, t)
		default:
			v, inputs[name] = graph.Input(name, t.Type(), graph.ShapeOf(t.Shape()...)...), t
			for axis := 0; b.symbolic && i == 0 && axis < t.Rank() && t.Size() > 0; axis++ {
				v.Shape[axis] = (&graph.Symbol{Name: "n" + strconv.Itoa(axis)}).Dim()
			}
			g.Inputs = append(g.Inputs, v)
		}
		n.Inputs = append(n.Inputs, v)
	}
	for i := range max(len(c.want), 1) {
		v := &graph.Value{Name: "y" + strconv.Itoa(i), Producer: n}
		n.Outputs, g.Outputs = append(n.Outputs, v), append(g.Outputs, graph.Port{Name: v.Name, Value: v})
	}
	g.Nodes = []*graph.Node{n}
	return g, inputs
}

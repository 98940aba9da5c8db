package onnxgo_test

import (
	"errors"
	"slices"
	"testing"

	onnx "github.com/owulveryck/onnx-go"
	"github.com/owulveryck/onnx-go/backend/testbackend"
	_ "github.com/owulveryck/onnx-go/backend/testbackend/onnx"
	gt "gorgonia.org/tensor"

	"github.com/bevrt/bevrt/compat/gorgonia"
	"github.com/bevrt/bevrt/compat/onnxgo"
	loader "github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/tensor"
)

// needOpset are the cases whose meaning onnx-go's decoder drops with the opset. They are
// refused without it, and pass with it.
var needOpset = []string{
	"TestSoftmaxAxis0", "TestSoftmaxAxis1", "TestSoftmaxDefaultAxis",
	"TestLogsoftmaxAxis0", "TestLogsoftmaxAxis1", "TestLogsoftmaxDefaultAxis",
	"TestHardmaxAxis0", "TestHardmaxAxis1", "TestHardmaxDefaultAxis", "TestRoialign",
}

var (
	// The suite allows 1e-6 at any magnitude, which above 16 is less than the last bit of a float32.
	lastBits = tensor.Tolerance{Rel: 0x1p-22}
	// The suite's expected values are rounded to four decimals.
	fourDecimals = tensor.Tolerance{Abs: 1e-4}
	// The suite gives a scalar the shape (1).
	scalar = tensor.Tolerance{}
)

// misjudged are the cases whose values are right, but which the suite's comparison rejects.
// They are compared here instead.
var misjudged = map[string]tensor.Tolerance{
	"TestRoialign":                                 fourDecimals,
	"TestPow":                                      lastBits,
	"TestReduceL1DefaultAxesKeepdimsRandom":        lastBits,
	"TestReduceProdDefaultAxesKeepdimsRandom":      lastBits,
	"TestReduceSumSquareDefaultAxesKeepdimsRandom": lastBits,
	"TestSize":                                     scalar,
	"TestSizeExample":                              scalar,
}

// notImplemented gives, by operator, the reason why its cases must be refused.
var notImplemented = map[string]string{
	"Scan": "onnx-go's decoder refuses subgraphs",
}

func TestSuite(t *testing.T) {
	for _, newCase := range testbackend.GetAllRegisteredTests() {
		c := newCase()
		t.Run(c.Title, func(t *testing.T) {
			backend := newBackend(t)
			if slices.Contains(needOpset, c.Title) {
				if _, err := run(newBackend(t), c); !errors.Is(err, onnxgo.ErrOpsetNeeded) {
					t.Errorf("without an opset the error is %v", err)
				}
				g, err := loader.Decode(c.ModelB)
				check(t, err)
				backend.Opset = g.Opsets[""]
			}
			tolerance, isMisjudged := misjudged[c.Title]
			switch {
			case notImplemented[c.OpType] != "":
				if _, err := run(backend, c); !errors.As(err, new(*onnx.ErrNotImplemented)) {
					t.Fatalf("the error is %v, but %s", err, notImplemented[c.OpType])
				}
				t.Skip(notImplemented[c.OpType])
			case isMisjudged:
				compareValues(t, backend, c, tolerance)
			default:
				defer func() {
					if c.Skipped {
						t.Error("the case was skipped")
					}
				}()
				c.RunTest(backend, false)(t)
			}
		})
	}
}

func run(backend *onnxgo.Graph, c *testbackend.TestCase) (*onnx.Model, error) {
	model := onnx.NewModel(backend)
	if err := model.UnmarshalBinary(c.ModelB); err != nil {
		return nil, err
	}
	for i, input := range c.Input {
		if err := model.SetInput(i, input); err != nil {
			return nil, err
		}
	}
	return model, backend.Run()
}

func compareValues(t *testing.T, backend *onnxgo.Graph, c *testbackend.TestCase, tolerance tensor.Tolerance) {
	model, err := run(backend, c)
	check(t, err)
	flat := func(theirs gt.Tensor) *tensor.Tensor {
		ours, err := gorgonia.From(theirs)
		check(t, err)
		return tensor.Vector(tensor.Values[float64](ours)...)
	}
	_, err = tolerance.Compare(flat(outputs(t, model)[0]), flat(c.ExpectedOutput[0]))
	check(t, err)
}

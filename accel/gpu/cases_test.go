package gpu_test

import (
	"fmt"
	"math"
	"slices"

	"github.com/bevrt/bevrt/accel/gpu"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/deformconv"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func random(shape ...int) *tensor.Tensor {
	return optest.Random(uint64(tensor.Shape(shape).Size()), shape...)
}

// weights keep sums of the given depth near 1.
func weights(depth int, shape ...int) *tensor.Tensor {
	limit := float32(math.Sqrt(3 / float64(depth)))
	return optest.Uniform(1, -limit, limit, shape...)
}

func ints(values ...int64) *tensor.Tensor { return tensor.Vector(values...) }

func use(name string, op any, inputs ...*tensor.Tensor) optest.Case {
	return optest.Case{Name: name, Op: op, In: inputs, Tolerance: tensor.Tolerance{Abs: 5e-5, Rel: 1e-4}}
}

// layer is a case whose inputs after the first are constants.
func layer(name string, op any, inputs ...*tensor.Tensor) optest.Case {
	c := use(name, op, inputs...)
	c.Const = []int{1, 2, 3}[:len(inputs)-1]
	return c
}

func window(side, stride, pad int) std.Window {
	return std.Window{KernelShape: []int{side, side}, Strides: []int{stride, stride}, Pads: slices.Repeat([]int{pad}, 4)}
}

func conv(name string, channels, filters, side, stride, groups int) optest.Case {
	return layer(name, std.Conv{Window: window(side, stride, side/2), Group: groups},
		random(2, channels, 13, 18), weights(channels/groups*side*side, filters, channels/groups, side, side), random(filters))
}

// gathering is y[s[taps,m]] = Σ w[:,t,:]·x[s[t,m]], for x, w and the schedule s.
type gathering struct{ calibration *ops.Quantization }

func (gathering) Infer(c *ops.Check) error {
	c.Output(0, tensor.Float32, c.In(2).Dim(1), c.In(1).Dim(0))
	return c.Err()
}

func (gathering) Reference(c *ops.Call) error {
	x, w, y := ops.Input[float32](c, 0), c.In(1), ops.Output[float32](c, 0)
	clear(y)
	schedule, rows := ops.Input[int32](c, 2), c.In(2).Dim(1)
	for i, row := range schedule[:w.Dim(1)*rows] {
		tap, m := i/rows, int(schedule[w.Dim(1)*rows+i%rows])
		for j := 0; row >= 0 && j < w.Dim(0)*w.Dim(2); j++ {
			filter, channel := j/w.Dim(2), j%w.Dim(2)
			y[m*w.Dim(0)+filter] += x[int(row)*w.Dim(2)+channel] * tensor.Data[float32](w)[w.Window().At(filter, tap, channel)]
		}
	}
	return nil
}

func (g gathering) GPU(b *gpu.Build) (gpu.Kernel, error) {
	b.Calibrate(g.calibration)
	layer := b.GatheringLayer(b.In(1), nil, 0, 1, 2)
	return gpu.KernelFunc(func(r *gpu.Recorder) error { layer.Apply(r, r.In(0), r.In(2)); return nil }), nil
}

// gathered has three stretches of columns: one that uses every tap, one that skips some, and one that uses none.
func gathered(channels, filters, taps int) optest.Case {
	const rows = 270
	schedule := optest.Indices[int32](1, 100, taps+2, rows)
	entries := tensor.Data[int32](schedule)
	for column := range rows {
		var mask uint32
		for tap := range taps {
			entry := &entries[tap*rows+column]
			if *entry -= 50; *entry < 0 || column >= 256 || column >= 128 && tap%32%5 != 3 {
				*entry = -1
			} else {
				mask |= 1 << (tap % 32)
			}
		}
		entries[taps*rows+column], entries[(taps+1)*rows+column] = int32(column*7%rows), int32(mask)
	}
	c := use(fmt.Sprint("gathering ", channels, " to ", filters), gathering{}, random(50, channels), weights(taps*channels/2, filters, taps, channels), schedule)
	c.Const = []int{1}
	return c
}

func deformable(channels, filters, groups int) optest.Case {
	op := deformconv.Default()
	op.Padding, op.DeformGroups = []int{1, 1}, groups
	relu := ops.Epilogue{Residual: true, Clamp: true, Max: float32(math.Inf(1))}
	c := use(fmt.Sprint("deformable ", channels, " to ", filters), ops.Fused{Op: op, Epilogue: relu}, random(2, channels, 7, 10), random(2, 18*groups, 7, 10),
		random(2, 9*groups, 7, 10), weights(9*channels, filters, channels, 3, 3), random(filters), random(2, filters, 7, 10))
	c.Const = []int{deformconv.Weight, deformconv.Bias}
	return c
}

// narrowCases reach every path that depends on the precision. The CPU's own cases cover
// shapes, layouts and errors, and run on a GPU too.
func narrowCases() []optest.Case {
	relu := ops.Epilogue{Shift: make([]float32, 40), Residual: true, Clamp: true, Max: float32(math.Inf(1))}
	residual := use("linear with a residual", ops.Fused{Op: std.MatMul{}, Epilogue: relu}, random(70, 200), weights(200, 200, 40), random(70, 40))
	residual.Const = []int{1}
	return []optest.Case{
		conv("3x3", 24, 40, 3, 1, 1), conv("pointwise", 32, 72, 1, 1, 1), conv("few filters", 16, 27, 3, 2, 1),
		conv("a first layer", 3, 16, 7, 2, 1), conv("odd channels", 11, 8, 3, 1, 1), conv("groups", 16, 16, 3, 1, 2), conv("short sums", 1, 8, 1, 1, 1),
		layer("transposed", std.ConvTranspose{Window: window(2, 2, 0), Group: 1}, random(1, 16, 5, 7), weights(16, 16, 8, 2, 2)),
		layer("transposed with overlap", std.ConvTranspose{Window: window(3, 2, 1), Group: 1}, random(2, 8, 4, 3), weights(32, 8, 5, 3, 3), random(5)),
		layer("linear", std.MatMul{}, random(3, 50, 64), weights(64, 64, 10)), residual,
		layer("linear of odd depth", std.MatMul{}, random(20, 19), weights(19, 19, 24)),
		gathered(5, 16, 7), gathered(32, 24, 32), gathered(16, 5, 27), gathered(40, 64, 7), gathered(16, 130, 7), gathered(8, 8, 70),
		deformable(16, 24, 1), deformable(48, 136, 2), deformable(6, 4, 1),
		use("batched product", std.MatMul{}, random(2, 3, 20, 32), weights(32, 3, 32, 24)),
		use("attention", fused.Attention{Scale: 0.2}, random(2, 2, 70, 32), random(2, 2, 32, 90), random(2, 2, 90, 32)),
		use("attention over many keys", fused.Attention{Scale: 0.3}, random(1, 5, 8), random(1, 8, 1500), random(1, 1500, 24)),
		use("attention with odd heads", fused.Attention{Scale: 0.5}, random(3, 9, 6), random(3, 6, 200), random(3, 200, 3)),
		use("softmax", std.Softmax{Axis: 1}, random(3, 118, 5)), use("long softmax", std.LogSoftmax{Axis: -1}, random(2, 9001)),
		layer("layer norm", std.LayerNormalization{Axis: -1, Epsilon: 1e-5}, random(37, 256), random(256), random(256)),
		use("pool", std.MaxPool{Pool: std.Pool{Window: window(3, 2, 1)}}, random(2, 16, 9, 8)),
		use("transposition", std.Transpose{Perm: []int{0, 2, 1}}, random(2, 72, 130)),
	}
}

// wideCases reach the remaining kernels.
func wideCases() []optest.Case {
	topK := layer("top k in rounds", std.TopK{Axis: -1, Largest: true}, optest.Indices[int32](1, 300, 2, 20000).To(tensor.Float32), ints(200))
	topK.Outputs = 2
	outOfRange := use("index out of range", std.Gather{}, random(5, 4), ints(1, 7))
	outOfRange.WantErr = "index 7 is out of range"
	byZero := use("division by zero", std.Binary{Fn: std.Div}, ints(4, 5), ints(2, 0))
	byZero.WantErr = "division by zero"
	cases := []optest.Case{
		topK, outOfRange, byZero,
		use("gather", std.Gather{Axis: 1}, random(3, 5, 8), ints(4, -1, 0)),
		use("gather elements", std.GatherElements{Axis: 1}, random(3, 5), optest.Indices[int64](1, 5, 3, 7)),
		use("gather tuples", std.GatherND{}, random(4, 4, 8), optest.Indices[int64](1, 4, 9, 2)),
		use("scatter with repeats", std.ScatterND{}, random(4, 4, 8), optest.Indices[int64](1, 4, 40, 2), random(40, 8)),
		use("scatter elements", std.ScatterElements{Axis: 1}, random(3, 5), optest.Indices[int64](1, 5, 3, 9), random(3, 9)),
		use("non-zero", std.NonZero{}, optest.Indices[uint8](1, 2, 70, 100)),
		use("concat", std.Concat{Axis: 1}, random(4, 3), random(4, 1)),
		layer("tile", std.Tile{}, random(2, 3), ints(2, 3)),
		layer("pad", std.Pad{Mode: "reflect"}, random(4, 5), ints(1, 2, 0, 3)),
		layer("one-hot", std.OneHot{Axis: 1}, ints(2, -1, 9), ints(4), tensor.Vector[float32](-1, 3)),
		layer("resize", std.Resize{Mode: "linear"}, random(1, 8, 4, 5), nil, nil, ints(1, 8, 9, 7)),
		layer("quantise", std.QuantizeLinear{}, random(3, 40), tensor.Scalar[float32](1.0/64), tensor.Scalar[int8](3)),
		layer("dequantise", std.DequantizeLinear{}, optest.Indices[uint8](1, 256, 3, 40), random(3)),
		use("grid sample", std.GridSample{Mode: "cubic", PaddingMode: "reflection"}, random(1, 4, 5, 6), random(1, 3, 7, 2)),
		use("average pool", std.AveragePool{Pool: std.Pool{Window: window(3, 2, 1), CeilMode: true}}, random(1, 3, 8, 7)),
		use("reduce", std.Reduce{Fn: std.ReduceLogSumExp, Axes: []int{1}}, random(3, 700)),
		use("reduce integers", std.Reduce{Fn: std.ReduceMax, Axes: []int{0}}, optest.Indices[int32](1, 99, 6, 7)),
		use("arg max", std.ArgReduce{Axis: 1, SelectLastIndex: true}, optest.Indices[int32](1, 9, 5, 100).To(tensor.Float32)),
	}
	var chain fused.Chain // every function in one source, each of a harmless argument
	add := func(op ops.Op, typ tensor.Type, args ...int) {
		chain.Steps = append(chain.Steps, fused.Step{Op: op, Args: args, Type: typ})
	}
	add(std.Unary{Fn: std.Abs}, tensor.Float32, 0)
	for fn := std.Acos; fn <= std.ThresholdedRelu; fn++ {
		if !slices.Contains([]std.UnaryFn{std.Acosh, std.BitwiseNot, std.Not, std.IsInf, std.IsNaN}, fn) {
			add(std.Unary{Fn: fn, Alpha: 0.3, Beta: 0.2}, tensor.Float32, 0)
			add(std.Binary{Fn: std.Add}, tensor.Float32, len(chain.Steps)-1, len(chain.Steps))
		}
	}
	return append(cases, use("every function", chain, optest.Uniform(1, 0.1, 0.9, 33)))
}

package cpu_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/ops/fused"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/optest"
	"github.com/bevrt/bevrt/tensor"
)

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

// drawShape mixes short axes with long ones. Now and then it is large enough for several tasks.
func drawShape(t *rapid.T, leastRank, mostRank int) []int {
	shape, room := make([]int, rapid.IntRange(leastRank, mostRank).Draw(t, "rank")), oneOf(t, "room", 60, 600, 60, 600, 3000, 60, 600, 40000, 60, 600, 3000, 60, 600)
	for _, axis := range rapid.Permutation(tensor.Innermost(len(shape)+1, len(shape))[:len(shape)]).Draw(t, "by length") {
		most := max(1, min(room, oneOf(t, "most", 4, 40, 300, room)))
		shape[axis] = most + 1 - optest.Extent(t, "short of most", most)
		room /= shape[axis]
	}
	return shape
}

// shuffled returns the same elements, with the axes in any order in memory.
func shuffled(t *rapid.T, x *tensor.Tensor) *tensor.Tensor {
	w := tensor.Ordered(x.Shape(), rapid.Permutation(x.Window().Order()).Draw(t, "order"))
	out := tensor.New(x.Type(), x.Shape()...).View(w)
	tensor.Copy(out, x)
	return out
}

func drawTensor(t *rapid.T, typ tensor.Type, shape ...int) *tensor.Tensor {
	x := optest.Uniform(optest.Seed(t), -4, 4, shape...)
	if !tensor.Floats.Has(typ) {
		x = optest.Indices[int32](optest.Seed(t), map[bool]int{true: 2, false: 100}[typ == tensor.Bool], shape...)
	}
	return shuffled(t, x.To(typ))
}

func drawType(t *rapid.T) tensor.Type {
	return oneOf(t, "type", tensor.Float32, tensor.Float32, tensor.Uint8, tensor.Int16, tensor.Int64)
}

func fast(op ops.Op, inputs ...*tensor.Tensor) optest.Case {
	return optest.Case{Op: op, In: inputs, Fast: true}
}

func TestCopies(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := drawTensor(t, drawType(t), drawShape(t, 1, 5)...)
		axis := rapid.IntRange(0, x.Rank()-1).Draw(t, "axis")
		switch oneOf(t, "operator", "Copy", "Transpose", "Reverse", "Reshape", "Concat") {
		case "Transpose":
			return fast(std.Transpose{Perm: rapid.Permutation(x.Window().Order()).Draw(t, "perm")}, x)
		case "Reverse":
			one := tensor.Vector[int64]
			c := fast(std.Slice{}, x, one(-1), one(math.MinInt32), one(int64(axis)), one(oneOf[int64](t, "step", -1, -2)))
			c.Const = []int{1, 2, 3, 4}
			return c
		case "Reshape":
			return fast(std.Flatten{Axis: axis}, x)
		case "Concat":
			other := slices.Clone(x.Shape())
			other[axis] = rapid.IntRange(0, 3).Draw(t, "extent")
			return fast(std.Concat{Axis: axis - x.Rank()}, drawTensor(t, x.Type(), other...), x, x)
		}
		return fast(ops.Copy{}, x)
	})
}

func TestCast(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		pair := oneOf(t, "types", [][2]tensor.Type{
			{tensor.Float16, tensor.Float32}, {tensor.Float32, tensor.Float16}, {tensor.Uint8, tensor.Float32},
			{tensor.Int64, tensor.Float32}, {tensor.Float32, tensor.Int32}, {tensor.Bool, tensor.Float32}, {tensor.Float32, tensor.Bool},
		}...)
		return fast(std.Cast{To: pair[1]}, drawTensor(t, pair[0], drawShape(t, 0, 4)...))
	})
}

func TestEveryElementwiseFunction(t *testing.T) {
	infinity := float32(math.Inf(1))
	values := append(tensor.Data[float32](optest.Uniform(1, -6, 6, 27)), 0, 1, -1, 2.5, 100, -100, 1e20, infinity, -infinity, infinity-infinity)
	x, y := tensor.Of(values, len(values), 1), tensor.Vector(values...)
	p, q := tensor.Of([]bool{false, true}, 2, 1), tensor.Vector(false, true)
	cases := []optest.Case{
		fast(std.Unary{Fn: std.Not}, q), fast(std.Unary{Fn: std.IsInf, Beta: 1}, y), fast(std.Where{}, tensor.Of([]bool{false, true}, 2, 1, 1), x, y),
		fast(std.Clip{}, x, nil, tensor.Scalar[float32](2)), fast(std.Clip{}, x, tensor.Scalar[float32](-1), tensor.Scalar[float32](2)),
	}
	for _, exponent := range []float32{0, 1, 2, 3, 8, 9, -1, -2, 0.5, -0.5, 2.2, -0.75, infinity} {
		c := fast(std.Binary{Fn: std.Pow}, x, tensor.Scalar(exponent))
		raised := fast(std.Binary{Fn: std.Pow}, tensor.Scalar(exponent), x)
		c.Const, raised.Const = []int{1}, []int{0}
		cases = append(cases, c, raised)
	}
	for fn := std.Abs; fn <= std.ThresholdedRelu; fn++ {
		if fn != std.Not && fn != std.BitwiseNot && fn != std.IsInf {
			cases = append(cases, fast(std.Unary{Fn: fn, Alpha: 1, Beta: 0.25}, y), fast(std.Unary{Fn: fn, Alpha: 0.3, Beta: 1}, y))
		}
	}
	for _, fn := range []std.BinaryFn{
		std.Add, std.Sub, std.Mul, std.Div, std.Pow, std.Min, std.Max, std.PRelu,
		std.Equal, std.Less, std.LessOrEqual, std.Greater, std.GreaterOrEqual,
	} {
		cases = append(cases, fast(std.Binary{Fn: fn}, x, y))
	}
	for _, fn := range []std.BinaryFn{std.And, std.Or, std.Xor, std.Equal} {
		cases = append(cases, fast(std.Binary{Fn: fn}, p, q))
	}
	optest.Run(t, ops.Def{}, cases)
}

// The steps here round as the reference does, so comparisons of their results agree exactly.
func TestChain(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		shape, c, values := drawShape(t, 0, 5), optest.Case{Fast: true}, map[tensor.Type][]int{}
		for i := range rapid.IntRange(2, 4).Draw(t, "inputs") {
			own, typ := slices.Clone(shape), tensor.Float32
			if rapid.Bool().Draw(t, "broadcast") {
				own = own[rapid.IntRange(0, len(own)).Draw(t, "dropped"):]
				for axis := range own {
					own[axis] = oneOf(t, "extent", own[axis], 1)
				}
			}
			if i == 1 {
				typ = tensor.Bool
			}
			c.In, values[typ] = append(c.In, drawTensor(t, typ, own...)), append(values[typ], i)
		}
		var chain fused.Chain
		number := func() int { return oneOf(t, "number", values[tensor.Float32]...) }
		truth := func() int { return oneOf(t, "truth", values[tensor.Bool]...) }
		for i := range rapid.IntRange(1, 6).Draw(t, "steps") {
			step := oneOf(t, "step", []fused.Step{
				{Op: std.Binary{Fn: oneOf(t, "fn", std.Add, std.Sub, std.Mul, std.Max)}, Args: []int{number(), number()}, Type: tensor.Float32},
				{Op: std.Where{}, Args: []int{truth(), number(), number()}, Type: tensor.Float32},
				{Op: std.Unary{Fn: oneOf(t, "fn", std.Abs, std.Sign)}, Args: []int{number()}, Type: tensor.Float32},
				{Op: std.Binary{Fn: std.Greater}, Args: []int{number(), number()}, Type: tensor.Bool},
				{Op: std.Cast{To: tensor.Float32}, Args: []int{truth()}, Type: tensor.Float32},
			}...)
			chain.Steps, values[step.Type] = append(chain.Steps, step), append(values[step.Type], len(c.In)+i)
		}
		c.Op = chain
		return c
	})
}

func TestSoftmaxAndLayerNormalization(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := drawTensor(t, tensor.Float32, drawShape(t, 1, 4)...)
		axis := rapid.IntRange(0, x.Rank()-1).Draw(t, "axis")
		if rapid.Bool().Draw(t, "softmax") {
			return fast(std.Softmax{Axis: axis}, x)
		}
		bias := oneOf(t, "bias", optest.Random(2, x.Dim(-1)), nil)
		c := fast(std.LayerNormalization{Axis: axis, Epsilon: 0.01}, x, optest.Random(1, x.Shape()[axis:]...), bias)
		c.Const = []int{1, 2}
		return c
	})
}

func TestReduce(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := shuffled(t, optest.Uniform(optest.Seed(t), 0.99, 1.01, drawShape(t, 1, 5)...))
		return fast(std.Reduce{
			Fn:       oneOf(t, "fn", std.ReduceSum, std.ReduceMean, std.ReduceProd, std.ReduceMax, std.ReduceMin),
			Axes:     rapid.SliceOfDistinct(rapid.IntRange(0, x.Rank()-1), rapid.ID).Draw(t, "axes"),
			KeepDims: rapid.Bool().Draw(t, "keep"),
		}, x)
	})
}

func TestPools(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		spatial := rapid.IntRange(1, 3).Draw(t, "spatial")
		list := func(label string, least, most, n int) []int {
			return rapid.SliceOfN(rapid.IntRange(least, most), n, n).Draw(t, label)
		}
		pool := std.Pool{CeilMode: rapid.Bool().Draw(t, "ceil"), Window: std.Window{
			KernelShape: list("kernel", 1, 3, spatial), Strides: list("strides", 1, 2, spatial),
			Dilations: list("dilations", 1, 2, spatial), Pads: list("pads", 0, 2, 2*spatial),
		}}
		shape := append([]int{2, optest.Extent(t, "channels", 70/spatial/spatial)}, list("extents", 5, 3+20/spatial/spatial, spatial)...)
		mean := std.AveragePool{Pool: pool, CountIncludePad: rapid.Bool().Draw(t, "count padding")}
		c := fast(oneOf[ops.Op](t, "op", std.MaxPool{Pool: pool}, mean), drawTensor(t, tensor.Float32, shape...))
		if _, largest := c.Op.(std.MaxPool); largest && rapid.Bool().Draw(t, "places") {
			c.In[0], c.Outputs = drawCoarse(t, 4, shape...), 2
			for i, data := 0, tensor.Data[float32](c.In[0]); i < len(data); i += 11 {
				data[i] = float32(math.NaN())
			}
		}
		return c
	})
}

func TestResize(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		op := std.Resize{
			Mode: oneOf(t, "mode", "nearest", "linear", "cubic"), CubicA: -0.75, Antialias: rapid.Bool().Draw(t, "antialias"),
			Coordinates: oneOf(t, "coordinates", "half_pixel", "align_corners", "asymmetric"),
		}
		spatial := oneOf(t, "spatial", 2, 2, 1, 3)
		shape, scales := []int{2, optest.Extent(t, "channels", 70/max(spatial*spatial-5, 1))}, []float32{1, 1}
		for range spatial {
			shape, scales = append(shape, 1+optest.Extent(t, "extent", 8)), append(scales, oneOf[float32](t, "scale", 2, 1, 0.5, 1.7))
		}
		x, sizes := drawTensor(t, tensor.Float32, shape...), []int64{2, int64(shape[1]), 7, 3, 2}[:2+spatial]
		c := oneOf(t, "by", fast(op, x, nil, tensor.Vector(scales...)), fast(op, x, nil, nil, tensor.Vector(sizes...)))
		c.Const = oneOf(t, "constants", []int{2, 3}, nil)
		return c
	})
	optest.Check(t, ops.Def{}, optest.Case{Op: std.Resize{Mode: "linear"}, In: tensor.List{optest.Random(1, 1, 2, 3, 4), nil, tensor.Vector[float32](2, 2, 2, 1)}})
}

func TestTopK(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		x := optest.Indices[int32](optest.Seed(t), oneOf(t, "distinct", 9, 1000), oneOf(t, "shape", drawShape(t, 1, 3), []int{2, 1100})...).To(tensor.Float32)
		special := []float64{math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 0, -3}
		for i, v := range tensor.Data[float32](x) {
			if int(v) < len(special) {
				tensor.Data[float32](x)[i] = float32(special[int(v)])
			}
		}
		axis := rapid.IntRange(0, x.Rank()-1).Draw(t, "axis")
		k := rapid.IntRange(0, x.Dim(axis)/oneOf(t, "share", 1, 20)).Draw(t, "k")
		c := fast(std.TopK{Axis: axis, Largest: rapid.Bool().Draw(t, "largest")}, x, tensor.Vector(int64(k)))
		c.Const, c.Outputs = []int{1}, 2
		return c
	})
}

func TestGatherElements(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		shape := drawShape(t, 1, 4)
		axis, x := rapid.IntRange(0, len(shape)-1).Draw(t, "axis"), drawTensor(t, tensor.Float32, shape...)
		shape[axis] = rapid.IntRange(1, 3).Draw(t, "gathered")
		return fast(std.GatherElements{Axis: axis}, x, optest.Indices[int64](optest.Seed(t), x.Dim(axis), shape...))
	})
	optest.Check(t, ops.Def{}, optest.Case{
		Op: std.GatherElements{}, In: tensor.List{optest.Random(1, 3), tensor.Vector[int64](3)}, WantErr: "index 3 is out of range",
	})
}

func TestAttention(t *testing.T) {
	optest.Property(t, ops.Def{}, func(t *rapid.T) optest.Case {
		heads := oneOf(t, "heads", []int{}, []int{3}, []int{2, 2})
		most := oneOf(t, "most queries and keys", [2]int{20, 20}, [2]int{50, 110}, [2]int{300, 9}, [2]int{3, 2200}, [2]int{20, 20})
		queries, keys := most[0]+1-optest.Extent(t, "fewer queries", most[0]), most[1]+1-optest.Extent(t, "fewer keys", most[1]+1)
		depth, channels := optest.Extent(t, "depth", 18)-1, optest.Extent(t, "channels", 18)
		matrix := func(rows, columns int) *tensor.Tensor {
			return drawTensor(t, tensor.Float32, append(slices.Clip(heads), rows, columns)...)
		}
		return fast(fused.Attention{Scale: 0.125}, matrix(queries, depth), matrix(depth, keys), matrix(keys, channels))
	})
}

func TestNonFiniteValuesReachReductions(t *testing.T) {
	infinity := float32(math.Inf(1))
	x := optest.Random(1, 1, 5, 37)
	data := tensor.Data[float32](x)
	data[3], data[37+36], data[2*37+17] = -infinity, infinity, infinity-infinity
	for i := range 37 {
		data[3*37+i] = -infinity
	}
	window := std.Pool{Window: std.Window{KernelShape: []int{3}}}
	keys := x.View(func() tensor.Window { w, _ := x.Window().Reshape([]int{5, 1, 37}); return w }())
	optest.Run(t, ops.Def{}, []optest.Case{
		fast(std.Softmax{Axis: 2}, x), fast(std.MaxPool{Pool: window}, x),
		fast(std.Reduce{Fn: std.ReduceMax, Axes: []int{2}}, x), fast(std.Reduce{Fn: std.ReduceMin, Axes: []int{1}}, x),
		fast(fused.Attention{Scale: 1}, optest.Uniform(2, 1, 2, 5, 3, 1), keys, optest.Random(3, 5, 37, 2)),
	})
}

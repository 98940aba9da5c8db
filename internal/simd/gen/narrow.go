package main

import (
	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

var onlyAVX512 = []string{"AVX512"}

// narrowFamily is the matrix kernel on words of several narrow values, and what makes such words.
var narrowFamily = vec.Family{Name: "narrow", Kernels: []vec.Kernel{
	narrowPanel("bfloatPanel", onlyAVX512, arithmetic{addProducts: (*vec.Machine).AddBFloatProducts}),
	narrowPanel("bytePanel", onlyAVX512, arithmetic{addProducts: (*vec.Machine).AddByteProducts, integer: true}),
	narrowPanel("shortPanel", onlyX86, arithmetic{addProducts: (*vec.Machine).AddShortProducts, integer: true}),
	rowConverter("toBFloats", onlyAVX512, 2, unchanged, (*vec.Machine).StoreBFloats),
	rowConverter("toBytes", onlyX86, 1, quantised, (*vec.Machine).StoreBytes),
	rowConverter("toShorts", onlyX86, 2, quantised, (*vec.Machine).StoreShorts),
	rowConverter("toNormalised", onlyX86, 2, normalised, (*vec.Machine).StoreShorts),
	{Name: "dequantize", Params: "dst *float32, src *uint8, n int, flip, zero, step float32", Only: onlyX86, Emit: emitDequantize},
}}

// arithmetic is how a matrix kernel multiplies words.
type arithmetic struct {
	addProducts func(m *vec.Machine, sum, a, b vec.Vec)
	integer     bool
}

func narrowPanel(name string, only []string, a arithmetic) vec.Kernel {
	return vec.Kernel{Name: name, Params: "p *gemmArgs", Only: only, Emit: func(m *vec.Machine) {
		g := newGemm(m, widestTile(m))
		g.arithmetic = a
		g.panel()
	}}
}

// ofColumns returns a pointer to the panel's part of a table that has a word for each column.
func (g *gemm) ofColumns(table string) vec.Int {
	p := g.Int(g.arg(table))
	g.Inc(p, g.args.Field("gemmArgs_c", "rowTable_skip"))
	return p
}

// integerSums sums the tile exactly, and only then scales it and adds the start.
func (g *gemm) integerSums() [][]vec.Vec {
	sums := g.newSums()
	before, after := g.ofColumns("offsetsBefore"), g.ofColumns("offsetsAfter")
	g.eachColumn(sums, func(offset int, t vec.Tail) vec.Vec {
		return g.SubInts(g.Load(before.At(offset), t), g.Load(after.At(offset), t))
	}, g.Assign)
	g.sumTaps(sums)

	scales := g.ofColumns("columnScale")
	g.eachColumn(sums, func(offset int, t vec.Tail) vec.Vec { return g.Load(scales.At(offset), t) },
		func(sum, scale vec.Vec) { g.Assign(sum, g.Mul(g.ToFloats(sum), scale)) })
	g.If(vec.Is(g.arg("rowScale"), vec.Ne, vec.Imm(0)), func() {
		scales, first := g.Int(g.arg("rowScale")), g.Int(g.first)
		for row := range sums {
			scale := g.Broadcast(scales.Index(first, 4).Plus(4 * row))
			for _, sum := range sums[row] {
				g.Assign(sum, g.Mul(sum, scale))
			}
		}
	})
	g.IfElse(vec.Is(g.arg("accumulate"), vec.Ne, vec.Imm(0)), func() {
		g.eachSum(sums, g.cRows, func(sum vec.Vec, a vec.Addr, t vec.Tail) { g.AddTo(sum, g.Load(a, t)) })
	}, func() {
		bias := g.bias()
		g.eachColumn(sums, func(offset int, t vec.Tail) vec.Vec { return g.Load(bias.At(offset), t) }, g.AddTo)
	})
	return sums
}

// eachColumn visits every sum with the value that load gives for its columns.
func (g *gemm) eachColumn(sums [][]vec.Vec, load func(offset int, t vec.Tail) vec.Vec, visit func(sum, value vec.Vec)) {
	for v := range g.vectors {
		value := load(v*g.Bytes(), g.tailOf(v))
		for _, row := range sums {
			visit(row[v], value)
		}
	}
}

// conversion looks at a row, and returns what to do to each of its vectors.
type conversion func(g *gemm, row vec.Int) func(vec.Vec) vec.Vec

// rowConverter makes a kernel that writes the rows of a as values of the given size, in whole vectors.
func rowConverter(name string, only []string, size int, convert conversion, store func(*vec.Machine, vec.Addr, vec.Vec)) vec.Kernel {
	return vec.Kernel{Name: name, Params: "p *gemmArgs", Only: only, Emit: func(m *vec.Machine) {
		g := newGemm(m, 1)
		g.rows = 1
		start := g.Int(g.arg("tiles"))
		g.DoWhile(vec.Is(g.left, vec.Gt, vec.Imm(0)), func() {
			row, to := g.locateInputs(g.first)[0], g.Int(start)
			each, ahead := convert(g, row), g.Int(g.arg("ahead"))
			g.Inc(ahead, row)
			g.Sweep(g.arg("columns"), func(offset vec.Int, t vec.Tail) {
				g.Prefetch(ahead.Index(offset, 1))
				store(m, to.At(0), each(g.Load(row.Index(offset, 1), t)))
				g.Inc(to, vec.Imm(size*g.Lanes))
			})
			g.Inc(start, g.arg("tileStep"))
			g.Inc(g.first, vec.Imm(1))
			g.Dec(g.left, vec.Imm(1))
		})
	}}
}

func unchanged(*gemm, vec.Int) func(vec.Vec) vec.Vec { return func(x vec.Vec) vec.Vec { return x } }

// quantised divides, as ONNX does: a product with the reciprocal would decide some ties otherwise.
func quantised(g *gemm, _ vec.Int) func(vec.Vec) vec.Vec {
	step, offset := g.Broadcast(g.arg("step")), g.Broadcast(g.arg("offset"))
	lo, hi := g.Broadcast(g.arg("lo")), g.Broadcast(g.arg("hi"))
	return func(x vec.Vec) vec.Vec { return g.AddInts(g.ToInts(g.Min(hi, g.Max(lo, g.Div(x, step)))), offset) }
}

// normalised scales a row to the length in hi, and saves what undoes that.
func normalised(g *gemm, row vec.Int) func(vec.Vec) vec.Vec {
	squares := g.Broadcast(g.arg("lo"))
	g.Sweep(g.arg("columns"), func(offset vec.Int, t vec.Tail) {
		x := g.Load(row.Index(offset, 1), t)
		g.Assign(squares, g.Add(squares, g.Mul(x, x))) // a shorter chain than fused sums make
	})
	length, wanted := g.Sqrt(g.Reduce(squares, g.Add)), g.Broadcast(g.arg("hi"))
	g.StoreFirst(g.Int(g.arg("rowScale")).Index(g.Int(g.first), 4), g.Div(length, wanted))
	scale := g.Div(wanted, length)
	return func(x vec.Vec) vec.Vec { return g.ToInts(g.Mul(x, scale)) }
}

func emitDequantize(m *vec.Machine) {
	flip, zero, step := m.ToInts(m.FloatArg("flip")), m.FloatArg("zero"), m.FloatArg("step")
	converter("", "", 4, 1, func(m *vec.Machine, dst, src vec.Addr) {
		m.Store(dst, m.Mul(m.Sub(m.ToFloats(m.Xor(m.LoadBytes(src), flip)), zero), step), vec.Whole)
	}).Emit(m)
}

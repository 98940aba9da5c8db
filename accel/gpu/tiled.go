package gpu

import (
	"cmp"
	_ "embed"
	"fmt"
	"math/bits"

	"github.com/bevrt/bevrt/tensor"
)

var (
	//go:embed kernels/product.cuh
	productSource string
	//go:embed kernels/tiled.cu
	tiledSource string
)

// tiling is the kernel's Tiling.
type tiling struct {
	filters, depth, channels, taps             int32
	inStep, weightsStep, residualStep, outStep int32
	scheduleStep                               int32
	in, out                                    [2]int32
	kernelWidth                                int32
	stride, dilation, pad                      [2]int32
	relu                                       int32
	integers                                   integers
}

// tile is the results of one block, how its warps share them, and how many stages it has in flight.
type tile struct{ rows, columns, warpsDown, warpsAcross, stages int }

var smallTile = tile{32, 32, 2, 2, 4}

func (t tile) String() string { return fmt.Sprintf("tiles of %d by %d", t.rows, t.columns) }

func (t tile) blocks(rows, columns int) int { return Ceil(rows, t.rows) * Ceil(columns, t.columns) }

func (t tile) sharedBytes() int {
	const rowBytes = 128
	return t.stages * rowBytes * (t.rows + t.columns)
}

// tileFor returns the tile of 64 or 128 rows that suits a product. None needs over 96 KB.
func (d *Device) tileFor(p Product, rows int) tile {
	t := tile{rows, min(max(1<<bits.Len(uint(p.N-1)), 16), 128), rows / 16, 1, 3}
	if t.columns >= 64 && (d.info.Arch != Hopper || !tensor.Halves.Has(p.In.Type)) {
		t.warpsDown, t.warpsAcross = rows/32, 2 // squarer shares read less shared memory
	}
	return t
}

// source is where the kernel finds its rows: a C++ template, any code that defines it, and its Guide.
type source struct {
	name, code string
	guide      any
}

var windows = source{name: "Windows"}

// tiled is our own [Routine]. Unlike the libraries', it takes a padded number of rows, and
// gives each row the same bits whatever that number.
type tiled struct {
	name     string
	function *function
	grid     Grid
	guide    any
	rows     Extent
	tiling   tiling
}

func (c Convolution) pointwise() bool {
	return c.Groups == 1 && c.Kernel == [2]int{1, 1} && c.Stride == c.Kernel && c.In == c.Out && c.PadBefore == [2]int{}
}

// product is the problem of a pointwise convolution, and for any other that of its implicit matrices.
func (c Convolution) product() Product {
	depth := c.Channels * c.Kernel[0] * c.Kernel[1]
	p := Product{
		Batch: 1, M: c.Batch * c.Out[0] * c.Out[1], N: c.Filters, K: depth, Bias: c.Bias, Relu: c.Relu, TF32: c.TF32, Alignment: 16,
		In: Matrix{Type: c.Type, Step: c.Channels}, Weights: Matrix{Type: c.Type, Step: depth, Transposed: true}, Out: Matrix{Type: c.OutType, Step: c.Filters},
	}
	if c.Residual {
		p.Residual = p.Out
	}
	return p
}

// tilingOf describes a problem to the kernel, if that can solve it.
func tilingOf(problem any) (p Product, t tiling, ok bool) {
	c, convolves := problem.(Convolution)
	if convolves {
		p = c.product()
	} else {
		p = problem.(Product)
		one := [2]int{1, 1}
		c = Convolution{Channels: p.K, Groups: 1, In: one, Out: one, Kernel: one}
	}
	pair := func(v [2]int) [2]int32 { return [2]int32{int32(v[0]), int32(v[1])} }
	t = tiling{
		int32(p.N), int32(p.K), int32(c.Channels), int32(c.Kernel[0] * c.Kernel[1]), int32(p.In.Step), int32(p.Weights.Step), int32(p.Residual.Step), int32(p.Out.Step), 0,
		pair(c.In), pair(c.Out), int32(c.Kernel[1]), pair(c.Stride), pair(c.Dilation), pair(c.PadBefore), 0, integers{},
	}
	if p.Relu {
		t.relu = 1
	}
	return p, t, p.Batch == 1 && c.Groups == 1 && p.Weights.Transposed && !p.In.Transposed && p.Alignment == 16 &&
		(c.Channels|p.In.Step|p.Weights.Step)%perChunk(p.In.Type) == 0
}

// perChunk is the number of elements in the 16 bytes that the kernel fetches at a time.
func perChunk(t tensor.Type) int { return 16 / t.Size() }

// whole reports that rows of results come in eights.
func (t tiling) whole() bool { return (t.filters|t.outStep|t.residualStep)%8 == 0 }

func (d *Device) newTiled(p Product, t tiling, shape tile, rows Extent, from source) *tiled {
	f := Instance(productSource+tiledSource+from.code, "tiled_product",
		p.In.Type, p.Out.Type, cmp.Or(p.Residual.Type, p.Out.Type), from.name, shape.rows, shape.columns, shape.warpsDown, shape.warpsAcross, shape.stages, p.TF32 && p.In.Type == tensor.Float32, t.whole())
	grid := Blocks(shape.blocks(rows.Capacity(), p.N), 32*shape.warpsDown*shape.warpsAcross)
	grid.Shared = shape.sharedBytes()
	return &tiled{shape.String(), d.functions.get(f), grid, from.guide, rows, t}
}

// tiledRoutines lists the tiles that suit a problem. The libraries win on large, regular ones.
func (d *Device) tiledRoutines(problem any, rivals bool) (routines []Routine) {
	p, t, ok := tilingOf(problem)
	var shapes []tile
	switch small := p.M*p.N <= 1<<20; {
	case !ok:
	case small && p.M < 1<<13:
		shapes = []tile{smallTile, d.tileFor(p, 64)}
	case !rivals || p.N <= 128 || p.N%8 != 0:
		shapes = []tile{d.tileFor(p, 64), d.tileFor(p, 128)}
	}
	for _, shape := range shapes {
		routines = append(routines, d.newTiled(p, t, shape, Fixed(p.M), windows))
	}
	return routines
}

func (t *tiled) Name() string          { return t.name }
func (t *tiled) Prepare() (int, error) { return 0, t.function.load() }
func (*tiled) Close() error            { return nil }

func (t *tiled) Run(lane Lane, on Operands) error {
	params, err := encode(on.Out, on.In, on.Weights, on.Bias, on.Residual, t.guide, t.rows, t.tiling)
	if err != nil {
		return err
	}
	return t.function.launch(lane, t.grid, params)
}

// solve is [Recorder.Library] for a layer, whose rows may be padded and whose input may be levels. The libraries
// choose their sums' order by the number of rows, which would make the bits depend on the capacity.
func (r *Recorder) solve(problem any, rows Extent, on Operands, e epilogue) bool {
	if e.integer() {
		return r.multiplyIntegers(problem, rows, on, e)
	}
	if rows.count == 0 {
		return r.Library(problem, on)
	}
	p, t, ok := tilingOf(problem)
	if ok {
		d := r.stream.device
		r.launchTiled(d.newTiled(p, t, d.tileFor(p, 128), rows, windows), on)
	}
	return ok
}

func (r *Recorder) launchTiled(routine *tiled, on Operands) {
	r.task.functions = append(r.task.functions, routine.function)
	r.queue(func(lane Lane) error { return routine.Run(lane, on) })
}

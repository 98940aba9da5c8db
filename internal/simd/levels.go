package simd

import (
	"cmp"
	"math"
	"slices"
	"unsafe"

	"github.com/bevrt/bevrt/tensor"
)

// ForLevels returns the instruction set that runs the kernels whose inputs are the levels of a
// [Quantizer], held as bytes that count from its Low.
func (isa ISA) ForLevels() ISA { return isa.For(Shorts) }

// LevelWidth is the columns in a panel of those kernels.
func (isa ISA) LevelWidth() int { return isas[isa].panel }

// WidensLevels reports that [LevelWeights.Multiply] wants its rows from [WidenLevels].
func (isa ISA) WidensLevels() bool { return isa == AVX2 }

const (
	// LevelRows is the rows in a tile. An index has as many spare entries at its end.
	LevelRows = 6
	// MaxLevelRows is the most rows in a [LevelBlock].
	MaxLevelRows = 4096

	widestLevels = 64
)

// ByteRows is [Rows] of any type, with a stride in bytes.
type ByteRows struct {
	Data   []byte
	Stride int
}

// LevelBlock is some rows and columns of a layer's result. A row that does not lie wholly inside its
// Data is absent: in A it reads as padding, and in C it is dropped. A row of Residual may be that of C.
type LevelBlock struct {
	M, Column, N   int // Column starts a panel
	A, C, Residual ByteRows
	// Row i reads row Sources[t*M+i] of A for each tap t, and is row Targets[i] of the others.
	// Nil is the rows in order.
	Sources, Targets []int32
	// Fetch is brought into cache meanwhile.
	Fetch []byte
}

// Ending is what becomes of the sum of column n:
//
//	Output(clamp(Round(sum·Scale[n] + Bias[n]) + residual))
//
// A quantizer with no step stands for float32.
type Ending struct {
	Scale                         []float64 // one value serves all columns of [Finish.Bytes]
	Bias                          []float32 // optional
	Residual                      bool
	Round, ResidualLevels, Output Quantizer
	Lo, Hi                        float32
}

// Finish is an [Ending] as kernels want it.
type Finish struct {
	isa         ISA
	scale, bias []float32
	perColumn   bool
	finishing
}

// finishing has the constants that all columns share, in steps of the output.
type finishing struct {
	rounds, clamps           int
	residualSize, outputSize int // in bytes; 0 if there is no residual
	roundLow, roundHigh      float32
	roundScale, roundBias    float32
	residualScale, low, high float32
	firstStep                float32
	outputZero               [2]int16
}

func (q Quantizer) size() int {
	if q.Step == 0 {
		return floatSize
	}
	return 1
}

func (q Quantizer) unit() float64 {
	if q.Step == 0 {
		return 1
	}
	return float64(q.Step)
}

// NewFinish prepares an ending.
func NewFinish(isa ISA, e Ending) *Finish {
	unit := e.Output.unit()
	f := &Finish{isa: isa, perColumn: len(e.Scale) > 1}
	f.outputSize, f.firstStep, f.outputZero = e.Output.size(), cmp.Or(e.Round.Step, e.Output.Step), [2]int16{int16(-e.Output.Low), int16(-e.Output.Low)}
	base := 0.0 // takes the zero point off the residual
	if e.Residual {
		f.residualSize, f.residualScale = e.ResidualLevels.size(), float32(e.ResidualLevels.unit()/unit)
		base = float64(f.residualScale) * float64(e.ResidualLevels.Low)
	}
	largest := math.MaxUint8 * float64(f.residualScale)
	if e.Round.Step != 0 {
		f.rounds, f.roundLow, f.roundHigh = 1, float32(e.Round.Low), float32(e.Round.High)
		f.roundScale, f.roundBias = float32(e.Round.unit()/unit), float32(base)
		unit, base, largest = e.Round.unit(), 0, largest+math.MaxUint8*float64(f.roundScale)
	}
	columns := len(e.Scale) + widestLevels
	f.scale, f.bias = tensor.Aligned[float32](columns), tensor.Aligned[float32](columns)
	for n := range columns {
		column, bias := min(n, len(e.Scale)-1), 0.0
		if e.Bias != nil {
			bias = float64(e.Bias[column])
		}
		f.scale[n], f.bias[n] = float32(e.Scale[column]/unit), float32(bias/unit+base)
		largest = max(largest, (math.Abs(e.Scale[column])*0x1p31+math.Abs(bias))/unit)
	}
	f.low, f.high = e.Lo, e.Hi
	f.clamps = flag(!math.IsInf(float64(e.Lo), -1) || !math.IsInf(float64(e.Hi), 1))
	if low, high := float32(e.Output.Low), float32(e.Output.High); e.Output.Step != 0 {
		f.low, f.high = min(max(e.Lo/e.Output.Step, low), high), min(max(e.Hi/e.Output.Step, low), high)
		// Packing into bytes clamps for nothing, so long as the values fit 32 bits.
		f.clamps = flag(f.high-f.low < math.MaxUint8 || f.residualSize == floatSize || !(largest < 0x1p29))
	}
	return f
}

// levelArgs describes all the rows of one panel. Lengths are in bytes, counts in items.
type levelArgs struct {
	a, c, residual        byteTable
	b, padding            *byte
	offsets               *int32
	scale, bias           *float32
	rows, columns         int
	taps, tapStep, depth  int
	pointStep             int // for the output transform
	length, perColumn     int // for the kernels that take whole rows
	nextWeights, nextRows uintptr
	weightsStep, rowsStep int
	finishing             finishing
}

// byteTable is [ByteRows] from a panel's first column on. A row is present if its offset is in [0, limit).
type byteTable struct {
	base                 *byte
	index                *int32
	stride, limit, ahead int
}

// inOrder is the index that changes nothing.
var inOrder = func() (index [MaxLevelRows + LevelRows]int32) {
	for i := range index {
		index[i] = int32(i)
	}
	return index
}()

// set describes count entries of an index, and the bytes [from, to) of each row.
func (t *byteTable) set(r ByteRows, index []int32, count, from, to int) {
	t.base, t.stride, t.limit = nil, r.Stride, max(len(r.Data)-to+1, 0)
	if index == nil {
		index, t.limit = inOrder[:], min(t.limit, (count-1)*r.Stride+1)
	}
	if t.index = &index[:count+LevelRows][0]; t.limit > 0 {
		t.base = &r.Data[from]
	}
}

// panels runs a kernel on each panel of a block, given the panel's first column.
func (f *Finish) panels(b *LevelBlock, p *levelArgs, ahead int, run func(column int)) {
	if b.Targets != nil {
		copy(b.Targets[b.M:b.M+LevelRows], []int32{-1, -1, -1, -1, -1, -1})
	}
	p.rows, p.tapStep, p.finishing = b.M, b.M*4, f.finishing
	for n, end := b.Column, b.Column+b.N; n < end; n += p.columns {
		p.columns = min(f.isa.LevelWidth(), end-n)
		p.scale, p.bias = &f.scale[n:][:widestLevels][0], &f.bias[n]
		p.c.set(b.C, b.Targets, b.M, n*f.outputSize, (n+p.columns)*f.outputSize)
		if f.residualSize > 0 {
			p.residual.set(b.Residual, b.Targets, b.M, n*f.residualSize, (n+p.columns)*f.residualSize)
		}
		p.c.ahead, p.residual.ahead = ahead*p.c.stride, ahead*p.residual.stride
		run(n)
	}
}

// Maxima finishes the largest of each column's bytes over the taps. Padding is the least byte.
func (f *Finish) Maxima(b *LevelBlock, taps int) {
	p := levelArgs{taps: taps, padding: (*byte)(unsafe.Pointer(&zeros))}
	f.panels(b, &p, rowsAhead, func(n int) {
		p.a.set(b.A, b.Sources, taps*b.M, n, n+p.columns)
		levelMaxima(f.isa, &p)
	})
}

// rowsAhead is how many rows early a kernel starts to fetch its results.
const rowsAhead = 3 * LevelRows

// Bytes finishes m rows of n bytes, each plus its offset. There are offsets for a whole number of panels.
func (f *Finish) Bytes(c, a, residual ByteRows, m, n int, offsets []int32) {
	p := f.rowArgs(c, a, residual, m, n, 1)
	if p.offsets = &offsets[:widestLevels][0]; f.perColumn {
		_, _, p.perColumn = f.scale[n+widestLevels-1], offsets[n+widestLevels-1], 1
	}
	levelsFromBytes(f.isa, &p)
}

// Floats finishes m rows of n float32 values, with no scale or bias. The output is bytes.
func (f *Finish) Floats(c, a ByteRows, m, n int) {
	p := f.rowArgs(c, a, ByteRows{}, m, n, floatSize)
	p.finishing.clamps = 1
	levelsFromFloats(f.isa, &p)
}

func (f *Finish) rowArgs(c, a, residual ByteRows, m, n, size int) levelArgs {
	table := func(r ByteRows, size int) byteTable {
		_, _ = r.Data[(m-1)*r.Stride+n*size-1], r.Data[(m-1)*r.Stride]
		return byteTable{base: &r.Data[0], stride: r.Stride}
	}
	p := levelArgs{a: table(a, size), c: table(c, f.outputSize), rows: m, length: n, scale: &f.scale[0], bias: &f.bias[0], finishing: f.finishing}
	if f.residualSize > 0 {
		p.residual = table(residual, f.residualSize)
	}
	return p
}

// LevelOffsets returns the offsets that take bytes to their levels, for [Finish.Bytes] on n columns.
func LevelOffsets(q Quantizer, n int) []int32 { return slices.Repeat([]int32{q.Low}, n+widestLevels) }

// WidenLevels copies bytes to 16-bit integers.
func WidenLevels(isa ISA, dst []int16, src []uint8) {
	whole := len(src) &^ (2*mostLanes - 1)
	if _ = dst[:len(src)]; whole > 0 {
		widenLevels(isa, &dst[0], &src[0], whole)
	}
	for i := whole; i < len(src); i++ {
		dst[i] = int16(src[i])
	}
}

// LookUp sets each byte of dst, which may be src, to the table's entry for that of src.
func LookUp(isa ISA, dst, src []uint8, table *[256]uint8) {
	src, whole := src[:len(dst)], 0
	if isa == AVX512 && permutesBytes() && len(dst) >= cacheLine {
		whole = len(dst) &^ (cacheLine - 1)
		lookUp(isa, &dst[0], &src[0], whole, &table[0])
	}
	if whole < len(dst) {
		lookUpPortable(&dst[whole], &src[whole], len(dst)-whole, &table[0])
	}
}

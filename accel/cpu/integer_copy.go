package cpu

import (
	"github.com/bevrt/bevrt/internal/simd"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// levelCopy lays out the input as the kernel wants it: channels-last, with lines padded to a width,
// in 16 bits if need be, and with room to read a whole word at its end.
type levelCopy struct {
	*integerConv
	in                 *tensor.Tensor
	extent             triple
	lines, left, width int
	to                 simd.ByteRows
}

// copySpan is the most pixels in a task's part of a line.
const copySpan = 1024

func (j *levelCopy) run(c *ops.Call) (simd.ByteRows, error) {
	if j.to.Stride = j.inputs; j.isa.WidensLevels() {
		j.to.Stride *= 2
	}
	j.to.Data = ops.Scratch[byte](c, j.lines*j.width*j.to.Stride+4)
	return j.to, forBands(c, Blocks(j.pieces(), j.piecesPerTask()), *j)
}

func (j *levelCopy) span() int          { return min(copySpan, perTask(j.inputs)) }
func (j *levelCopy) pieces() int        { return j.lines * Blocks(j.width, j.span()) }
func (j *levelCopy) piecesPerTask() int { return perTask(min(j.width, j.span()) * j.inputs) }

func (j *levelCopy) Do(w *Worker, index int) {
	from, strides := simd.Grid{Row: byteRows(j.in, -1).Stride, Column: 1}, [3]int{}
	if j.rank > 0 {
		from, strides = simd.Grid{Row: j.in.Stride(-1), Column: j.in.Stride(1)}, spatialStrides(j.in)
	}
	across, room := Blocks(j.width, j.span()), Scratch[byte](w, j.span()*j.inputs)
	for piece, end := Block(j.pieces(), j.piecesPerTask(), index); piece < end; piece++ {
		line := piece / across
		left, right := Block(j.width, j.span(), piece%across)
		dst := j.to.Data[(line*j.width+left)*j.to.Stride:][:(right-left)*j.to.Stride]
		bytes := dst
		if j.isa.WidensLevels() {
			bytes = room[:len(dst)/2]
		}
		first := min(max(left, j.left), right)
		count := max(min(right, j.left+j.extent[2])-first, 0)
		for _, margin := range [][]byte{bytes[:(first-left)*j.inputs], bytes[(first-left+count)*j.inputs:]} {
			for i := range margin {
				margin[i] = j.zero
			}
		}
		at := triple{0, j.extent[0], j.extent[1]}.unravel(line)
		from.Offset = at[0]*j.in.Stride(0) + at[1]*strides[0] + at[2]*strides[1] + (first-j.left)*from.Row
		if inner := bytes[(first-left)*j.inputs:][:count*j.inputs]; count > 0 && from.Row == j.inputs && (from.Column == 1 || j.inputs == 1) {
			copy(inner, j.in.Bytes()[from.Offset:])
		} else if count > 0 && from.Row == 1 && j.inputs == 3 {
			planes := j.in.Bytes()[from.Offset:]
			interleaveColours(inner, planes[:count], planes[from.Column:], planes[2*from.Column:])
		} else {
			simd.Move(j.isa, inner, simd.Grid{Row: j.inputs, Column: 1}, j.in.Bytes(), from, count, j.inputs)
		}
		if j.isa.WidensLevels() {
			simd.WidenLevels(j.isa, tensor.Cast[int16](dst), bytes)
		}
	}
}

// interleaveColours is three times as fast as a general move, for the commonest first layer.
func interleaveColours(dst, red, green, blue []byte) {
	green, blue = green[:len(red)], blue[:len(red)]
	for i, r := range red {
		pixel := dst[3*i : 3*i+3 : 3*i+3]
		pixel[0], pixel[1], pixel[2] = r, green[i], blue[i]
	}
}

package simd

import "unsafe"

// Winograd is a way to compute a square tile of a 3x3 convolution with fewer products. The input
// patch and the filter are each transformed to Patch² points; the products of matching points,
// summed over channels, transform back to the tile.
type Winograd struct {
	Tile, Patch int // edges of the output tile and of the input that it reads
	Stride      int
	// Filter transforms three taps: point j*Patch+i is Σ Filter[i][y]·Filter[j][x]·w[y][x].
	Filter [][]float64

	number        int
	input, output [][]float64
}

// MaxChannels is the most channels that a Winograd transform takes.
const MaxChannels = 1 << 14

// Plane is one image, with the channels of a pixel side by side.
type Plane struct {
	Data                   []float32
	Height, Width          int
	RowStride, PixelStride int
}

// Points is a transformed tile: the channels of point p start at Data[p*Step].
type Points struct {
	Data           []float32
	Step, Channels int // at most [MaxChannels] channels
}

// TileEpilogue finishes an output tile as clamp(y + Bias + Residual). NaN passes the clamp.
type TileEpilogue struct {
	Bias     []float32 // optional
	Residual Plane     // optional
	Lo, Hi   float32
}

const maxPatch, maxTile = 9, 5

// winogradArgs describes either transform of one tile. Pixels are listed row by row.
type winogradArgs struct {
	form, channels int
	points         *float32
	step, ahead    int // bytes between points, and to the pixels to prefetch
	bias           *float32
	lo, hi         float32
	pixels         [maxPatch * maxPatch]*float32 // outputs that are nil are dropped
	residuals      [maxTile * maxTile]*float32
}

// Input transforms the patch of src whose corner is at (y, x). Pixels outside src are zero.
func (w *Winograd) Input(isa ISA, dst Points, src *Plane, y, x int) {
	var p winogradArgs
	p.form, p.channels, p.points, p.step = w.number, dst.Channels, dst.first(w.Patch), dst.Step*floatSize
	p.ahead = w.Tile * w.Stride * src.PixelStride * floatSize
	for i := range w.Patch {
		for j := range w.Patch {
			p.pixels[i*w.Patch+j] = src.pixel(y+i, x+j, dst.Channels, &zeros[0])
		}
	}
	winogradInput(isa, &p)
}

// Output transforms src back into the tile of dst whose corner is at (y, x), as far as it fits.
func (w *Winograd) Output(isa ISA, dst *Plane, y, x int, src Points, e *TileEpilogue) {
	var p winogradArgs
	p.form, p.channels, p.points, p.step = w.number, src.Channels, src.first(w.Patch), src.Step*floatSize
	p.ahead = w.Tile * dst.PixelStride * floatSize
	p.bias, p.lo, p.hi = &zeros[0], e.Lo, e.Hi
	if e.Bias != nil {
		p.bias = &e.Bias[:src.Channels][0]
	}
	for i := range w.Tile {
		for j := range w.Tile {
			p.pixels[i*w.Tile+j] = dst.pixel(y+i, x+j, src.Channels, nil)
			p.residuals[i*w.Tile+j] = e.Residual.pixel(y+i, x+j, src.Channels, nil)
		}
	}
	winogradOutput(isa, &p)
}

// first checks that all the points exist and returns the first.
func (p Points) first(patch int) *float32 {
	_, _ = p.Data[(patch*patch-1)*p.Step+p.Channels-1], zeros[p.Channels-1]
	return &p.Data[0]
}

func (p *Plane) pixel(y, x, channels int, outside *float32) *float32 {
	if uint(y) >= uint(p.Height) || uint(x) >= uint(p.Width) {
		return outside
	}
	at := y*p.RowStride + x*p.PixelStride
	_ = p.Data[at+channels-1]
	return &p.Data[at]
}

// chunk is the channels that the portable transforms take at a time.
type chunk [8]float32

// transformTile multiplies each line of a square by the matrix, transposes, and does so again.
func transformTile(matrix [][]float64, square *[maxPatch * maxPatch]chunk) {
	var between [maxPatch * maxPatch]chunk
	n, m := len(matrix[0]), len(matrix)
	for i, row := range matrix {
		for line := range n {
			between[i*n+line] = combine(row, square[line*n:])
		}
	}
	for i, row := range matrix {
		for line := range m {
			square[line*m+i] = combine(row, between[line*n:])
		}
	}
}

func combine(row []float64, x []chunk) (sum chunk) {
	for j, c := range row {
		if c != 0 {
			for i, v := range &x[j] {
				sum[i] += float32(c) * v
			}
		}
	}
	return sum
}

func (p *winogradArgs) point(i int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(p.points), i*p.step)), p.channels)
}

func winogradInputPortable(p *winogradArgs) {
	w := &Winograds[p.form]
	var square [maxPatch * maxPatch]chunk
	for c := 0; c < p.channels; c += len(chunk{}) {
		for i := range w.Patch * w.Patch {
			copy(square[i][:], unsafe.Slice(p.pixels[i], p.channels)[c:])
		}
		transformTile(w.input, &square)
		for i := range w.Patch * w.Patch {
			copy(p.point(i)[c:], square[i][:])
		}
	}
}

func winogradOutputPortable(p *winogradArgs) {
	w := &Winograds[p.form]
	var square [maxPatch * maxPatch]chunk
	bias := unsafe.Slice(p.bias, p.channels)
	for c := 0; c < p.channels; c += len(chunk{}) {
		for i := range w.Patch * w.Patch {
			copy(square[i][:], p.point(i)[c:])
		}
		transformTile(w.output, &square)
		for i, pixel := range p.pixels[:w.Tile*w.Tile] {
			for j := c; pixel != nil && j < min(c+len(chunk{}), p.channels); j++ {
				y := square[i][j-c] + bias[j]
				if p.residuals[i] != nil {
					y += unsafe.Slice(p.residuals[i], p.channels)[j]
				}
				unsafe.Slice(pixel, p.channels)[j] = min(max(y, p.lo), p.hi)
			}
		}
	}
}

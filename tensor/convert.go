package tensor

// convertBlock is the number of elements that pass through the stack at a time.
const convertBlock = 256

// Convert writes the elements of src to the dense row-major dst, which has as many.
// Floats round to nearest, truncate toward zero on the way to an integer, and are
// true unless zero; integers wrap.
func Convert(dst, src *Tensor) {
	if dst.typ == src.typ {
		w := RowMajor(src.Shape()...)
		w.offset = dst.window.offset
		Copy(dst.View(w), src)
		return
	}
	if !src.window.Dense(nil) { // not src.Dense(), through which the caller's Tensor would escape
		Convert(dst, src.Clone())
		return
	}
	switch {
	case Floats.Has(src.typ):
		convertVia[float64](dst, src)
	case src.typ == Uint64:
		convertVia[uint64](dst, src)
	default:
		convertVia[int64](dst, src)
	}
}

// Wide is a type that holds every value of a whole class of element types.
type Wide interface{ float64 | int64 | uint64 }

func convertVia[W Wide](dst, src *Tensor) {
	var block [convertBlock]W
	for at, size := 0, src.Size(); at < size; at += convertBlock {
		values := block[:min(convertBlock, size-at)]
		Load(values, src, at)
		Store(dst, at, values)
	}
}

// Values returns a converted copy of the elements of a host tensor, in row-major order.
func Values[W Wide](t *Tensor) []W {
	values := make([]W, t.Size())
	Load(values, t.Dense(), 0)
	return values
}

// Load fills values from a dense tensor of any type, starting at element at.
// With [Store] it lets one loop serve many element types.
func Load[W Wide](values []W, t *Tensor, at int) {
	switch data := t.Bytes()[at*t.typ.Size():]; t.typ {
	case Float32:
		convert(values, Cast[float32](data))
	case Float64:
		convert(values, Cast[float64](data))
	case Int8:
		convert(values, Cast[int8](data))
	case Int16:
		convert(values, Cast[int16](data))
	case Int32:
		convert(values, Cast[int32](data))
	case Int64:
		convert(values, Cast[int64](data))
	case Uint8:
		convert(values, data)
	case Uint16:
		convert(values, Cast[uint16](data))
	case Uint32:
		convert(values, Cast[uint32](data))
	case Uint64:
		convert(values, Cast[uint64](data))
	case Bool:
		apply(values, data, func(b byte) W { return W(min(b, 1)) })
	case Float16:
		apply(values, Cast[F16](data), func(h F16) W { return W(h.Float32()) })
	case BFloat16:
		apply(values, Cast[BF16](data), func(b BF16) W { return W(b.Float32()) })
	}
}

// Store writes values to a dense tensor of any type, starting at element at.
func Store[W Wide](t *Tensor, at int, values []W) {
	switch data := t.Bytes()[at*t.typ.Size():][:len(values)*t.typ.Size()]; t.typ {
	case Float32:
		convert(Cast[float32](data), values)
	case Float64:
		convert(Cast[float64](data), values)
	case Int8:
		convert(Cast[int8](data), values)
	case Int16:
		convert(Cast[int16](data), values)
	case Int32:
		convert(Cast[int32](data), values)
	case Int64:
		convert(Cast[int64](data), values)
	case Uint8:
		convert(data, values)
	case Uint16:
		convert(Cast[uint16](data), values)
	case Uint32:
		convert(Cast[uint32](data), values)
	case Uint64:
		convert(Cast[uint64](data), values)
	case Bool:
		apply(Cast[bool](data), values, func(v W) bool { return v != 0 })
	case Float16:
		apply(Cast[F16](data), values, func(v W) F16 { return ToF16(float32(v)) })
	case BFloat16:
		apply(Cast[BF16](data), values, func(v W) BF16 { return ToBF16(float32(v)) })
	}
}

func convert[To, From Number](dst []To, src []From) {
	for i, v := range src[:len(dst)] {
		dst[i] = To(v)
	}
}

func apply[To, From any](dst []To, src []From, f func(From) To) {
	for i, v := range src[:len(dst)] {
		dst[i] = f(v)
	}
}

package tensor

// Copy writes the elements of src to dst. Both are host tensors of one type and
// shape, with any windows, and they do not overlap.
func Copy(dst, src *Tensor) {
	to, from := dst.window, src.window
	if to.Size() == 0 {
		return
	}
	Coalesce(&to, &from)
	switch dst.typ.Size() {
	case 1:
		copyRows(dst.storage.host, src.storage.host, &to, &from)
	case 2:
		copyRows(Cast[uint16](dst.storage.host), Cast[uint16](src.storage.host), &to, &from)
	case 4:
		copyRows(Cast[uint32](dst.storage.host), Cast[uint32](src.storage.host), &to, &from)
	case 8:
		copyRows(Cast[uint64](dst.storage.host), Cast[uint64](src.storage.host), &to, &from)
	}
}

func copyRows[T any](dst, src []T, to, from *Window) {
	var buffer [MaxRank]int
	last := to.rank - 1
	index, outer := buffer[:last], to.Shape()[:last]
	length, dstStep, srcStep := to.shape[last], to.strides[last], from.strides[last]
	for more := true; more; more = outer.Next(index) {
		d, s := to.offset+to.At(index...), from.offset+from.At(index...)
		if dstStep == 1 && srcStep == 1 {
			copy(dst[d:d+length], src[s:s+length])
			continue
		}
		for range length {
			dst[d] = src[s]
			d, s = d+dstStep, s+srcStep
		}
	}
}

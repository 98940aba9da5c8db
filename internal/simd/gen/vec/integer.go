package vec

// MulInts returns the low half of a * b, as 32-bit integers.
func (m *Machine) MulInts(a, b Vec) Vec { return m.apply(m.x86.VPMULLD, b.r, a.r) }

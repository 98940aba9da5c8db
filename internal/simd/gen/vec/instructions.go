package vec

// Instructions is what each architecture provides. The rest of [Machine] is built from it.
type Instructions interface {
	Scalars
	Transfers
	Arithmetic
}

// Scalars emits what works on integers, addresses and the flow of control.
type Scalars interface {
	// Comment annotates the assembly.
	Comment(format string, args ...any)
	// Arg loads an int or pointer parameter.
	Arg(name string) Int
	// ReturnInt sets the function's integer result.
	ReturnInt(i Int)
	// Local reserves stack space.
	Local(bytes int) Addr
	// NewInt returns a register with no value yet.
	NewInt() Int
	// Int32 returns a new register that holds the signed 32-bit integer at a.
	Int32(a Addr) Int
	// Pointer returns a new register that holds the address a.
	Pointer(a Addr) Int
	// Set is dst = s. At most one operand of this and the following methods is in memory.
	Set(dst, s Scalar)
	// Inc is dst += s.
	Inc(dst, s Scalar)
	// Dec is dst -= s.
	Dec(dst, s Scalar)
	// Keep is dst &= s.
	Keep(dst, s Scalar)
	// Times is dst *= s.
	Times(dst Int, s Scalar)
	// Prefetch starts loading the cache line at a into the nearest cache. It never faults.
	Prefetch(a Addr)
	// PrefetchFar is like Prefetch, for a line that is not needed soon: it stops at the second level.
	PrefetchFar(a Addr)
	// SetIf is dst = s if c holds, with no branch; s is not an [Imm].
	SetIf(c Cond, dst Int, s Scalar)
	// takeLowestBit clears the lowest set bit, and returns its position.
	takeLowestBit(word Int) Int
	jumpIf(c Cond, label string)
	jump(label string)
	place(label string)
}

// Transfers moves vectors to and from memory.
type Transfers interface {
	// FirstLanes returns the tail of n lanes, 0 ≤ n ≤ Lanes.
	FirstLanes(n Int) Tail
	maskOf(t Tail) Mask
	// LoadInto is Load into an existing register.
	LoadInto(v Vec, a Addr, t Tail)
	// Store writes a vector to any address.
	Store(a Addr, v Vec, t Tail)
	// StoreFirst writes the first lane alone.
	StoreFirst(a Addr, v Vec)
	// Stream writes a vector to an aligned address, past the caches. [Machine.Fence] must follow.
	Stream(a Addr, v Vec)
	// Fence makes streamed writes visible to other threads.
	Fence()
	// Broadcast loads the value at a into every lane.
	Broadcast(a Addr) Vec
	// FloatArg broadcasts a float32 parameter.
	FloatArg(name string) Vec
	// Return sets the function's float32 result to the first lane.
	Return(v Vec)
	// Bits broadcasts a bit pattern. It costs one load.
	Bits(bits uint32) Vec
	// LoadHalves reads and widens a vector's worth of float16 values.
	LoadHalves(a Addr) Vec
	// StoreHalves writes v as float16 values, rounded to nearest.
	StoreHalves(a Addr, v Vec)
	// LoadBytes reads a vector's worth of unsigned bytes as 32-bit integers.
	LoadBytes(a Addr) Vec
	// GatherWords reads in each lane the 32-bit word, at any alignment, that lies offsets bytes past base.
	GatherWords(base Int, offsets Vec) Vec
	// NonZeros returns a word whose bit i is set if value i of the 64 at a is not zero. NaN is not zero.
	NonZeros(a Addr) Int
}

// Arithmetic computes on vectors.
type Arithmetic interface {
	// NewVec returns a register with no value yet.
	NewVec() Vec
	// Clear sets v to zeros, in place.
	Clear(v Vec)
	// Assign is dst = v, for values that a loop or a branch carries.
	Assign(dst, v Vec)
	// Add returns a + b.
	Add(a, b Vec) Vec
	// Sub returns a - b.
	Sub(a, b Vec) Vec
	// Mul returns a * b.
	Mul(a, b Vec) Vec
	// Div returns a / b.
	Div(a, b Vec) Vec
	// Sqrt returns the square root of a.
	Sqrt(a Vec) Vec
	// Max returns the larger of a and b. A NaN in a comes through; one in b may not.
	Max(a, b Vec) Vec
	// Min returns the smaller of a and b. A NaN in a comes through; one in b may not.
	Min(a, b Vec) Vec
	// Clamp limits v to [lo, hi] in place. NaN comes through.
	Clamp(v, lo, hi Vec)
	// AddTo is sum += a, in place.
	AddTo(sum, a Vec)
	// AddProduct is sum += a*b, in place and rounded once.
	AddProduct(sum, a, b Vec)
	// SubProduct is sum -= a*b, in place and rounded once.
	SubProduct(sum, a, b Vec)
	// AddProductAt is [Machine.AddProduct] with the second factor in memory.
	AddProductAt(sum, a Vec, b Addr)
	// MulAddInto is v = v*a + b, in place and rounded once.
	MulAddInto(v, a, b Vec)
	// Round returns a as a whole number.
	Round(a Vec, how Rounding) Vec
	// And returns the bits of a & b.
	And(a, b Vec) Vec
	// Or returns the bits of a | b.
	Or(a, b Vec) Vec
	// Xor returns the bits of a ^ b.
	Xor(a, b Vec) Vec
	// ToInts rounds floats to the nearest 32-bit integers. For NaN and what does not fit, targets differ.
	ToInts(a Vec) Vec
	// ToFloats converts signed 32-bit integers.
	ToFloats(a Vec) Vec
	// AddInts returns a + b, as 32-bit integers.
	AddInts(a, b Vec) Vec
	// SubInts returns a - b, as 32-bit integers.
	SubInts(a, b Vec) Vec
	// MulInts returns the low half of a * b, as 32-bit integers.
	MulInts(a, b Vec) Vec
	// ShiftLeft returns a << bits, as 32-bit integers.
	ShiftLeft(a Vec, bits int) Vec
	// ShiftRight returns a >> bits, as signed 32-bit integers.
	ShiftRight(a Vec, bits int) Vec
	// ShiftRightBy returns a >> bits, as unsigned 32-bit integers with a count for each lane.
	ShiftRightBy(a, bits Vec) Vec
	// Compare returns the lanes in which "a p b" holds.
	Compare(a Vec, p Predicate, b Vec) Mask
	// Select returns a in the lanes of the mask, and b in the others.
	Select(mask Mask, a, b Vec) Vec
	// Only returns a in the lanes of the mask, and zero in the others.
	Only(mask Mask, a Vec) Vec
	// swapLanes exchanges each lane i with lane i^distance, a power of two.
	swapLanes(v Vec, distance int) Vec
	// Transpose returns the columns of a square matrix, given its rows.
	Transpose(rows []Vec) []Vec
}

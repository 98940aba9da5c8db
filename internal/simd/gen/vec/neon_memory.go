package vec

import (
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/internal/simd/gen/a64"
)

// constantPool holds a file's constants as whole vectors, so that each costs one plain load.
type constantPool [][4]uint32

func (n *neonSet) constant(words [4]uint32) Vec {
	if n.constants.r == nil {
		n.constants = n.NewInt()
		n.f.Prepend("MOVD $constants<>(SB), R%d", out(n.constants.r))
	}
	i := slices.Index(*n.pool, words)
	if i < 0 {
		i, *n.pool = len(*n.pool), append(*n.pool, words)
	}
	return n.load("FMOVQ", n.constants.At(16*i))
}

func (n *neonSet) Bits(bits uint32) Vec { return n.constant([4]uint32{bits, bits, bits, bits}) }

// load reads as many bytes as the mnemonic says, and clears the rest of the register.
func (n *neonSet) load(mnemonic string, a Addr) Vec {
	v := n.NewVec()
	n.read(mnemonic, a, "F%d", out(v.r))
	return v
}

// FirstLanes keeps the count itself: there are no masked loads or stores.
func (n *neonSet) FirstLanes(count Int) Tail {
	kept := n.NewInt()
	n.Set(kept, count)
	return Tail{kept.r}
}

func (n *neonSet) maskOf(t Tail) Mask {
	count := n.NewVec()
	n.f.Emit("VDUP R%d, V%d.S4", in(t.r), out(count.r))
	return Mask{n.apply(a64.CMGT, count, n.constant([4]uint32{0, 1, 2, 3})).r}
}

// upTo runs whole for a tail of four lanes, at the cost of one branch that is not taken. Otherwise
// it runs steps[0], and then each later step whose index the count of lanes reaches.
func (n *neonSet) upTo(t Tail, whole func(), steps [4]func()) {
	if t == Whole {
		whole()
		return
	}
	part, done := n.newLabel("part"), n.newLabel("done")
	n.f.Branch("TBZ $2, R%d,", part, in(t.r))
	whole()
	n.place(done)
	n.f.Aside(func() {
		n.place(part)
		steps[0]()
		for i, stop := range []string{"CBZ R%d,", "TBZ $1, R%d,", "TBZ $0, R%d,"} {
			n.f.Branch(stop, done, in(t.r))
			steps[i+1]()
		}
		n.jump(done)
	})
}

// twoRegisters reports whether the address is just the sum of two registers.
func (a Addr) twoRegisters() bool {
	return a.mem.Scale == 1 && a.mem.Disp == 0 && a.mem.Symbol.Name == ""
}

func (n *neonSet) LoadInto(v Vec, a Addr, t Tail) {
	n.upTo(t, func() {
		if a.twoRegisters() {
			n.f.Encode(a64.LDR, out(v.r), in(a.mem.Base), in(a.mem.Index))
		} else {
			n.read("FMOVQ", a, "F%d", out(v.r))
		}
	}, [4]func(){
		func() { n.Clear(v) },
		func() { n.read("FMOVS", a, "F%d", out(v.r)) },
		func() { n.read("FMOVD", a, "F%d", out(v.r)) },
		func() { n.loadLane(v, 2, a.Plus(8)) },
	})
}

func (n *neonSet) loadLane(v Vec, lane int, a Addr) {
	n.f.Emit(fmt.Sprintf("VLD1 (R%%d), V%%d.S[%d]", lane), in(n.Pointer(a).r), inOut(v.r))
}

func (n *neonSet) Store(a Addr, v Vec, t Tail) {
	n.upTo(t, func() {
		if a.twoRegisters() {
			n.f.Encode(a64.STR, in(v.r), in(a.mem.Base), in(a.mem.Index))
		} else {
			n.write("FMOVQ", "F", v.r, a)
		}
	}, [4]func(){
		func() {},
		func() { n.StoreFirst(a, v) },
		func() { n.write("FMOVD", "F", v.r, a) },
		func() { n.f.Emit("VST1 V%d.S[2], (R%d)", in(v.r), in(n.Pointer(a.Plus(8)).r)) },
	})
}

func (n *neonSet) StoreFirst(a Addr, v Vec) { n.write("FMOVS", "F", v.r, a) }

// Stream is a plain store: Arm cores notice a run of whole lines by themselves.
func (n *neonSet) Stream(a Addr, v Vec) { n.Store(a, v, Whole) }
func (n *neonSet) Fence()               {}

func (n *neonSet) Broadcast(a Addr) Vec {
	v := n.NewVec()
	n.f.Emit("VLD1R (R%d), [V%d.S4]", in(n.Pointer(a).r), out(v.r))
	return v
}

func (n *neonSet) FloatArg(name string) Vec {
	v := n.NewVec()
	n.f.Emit("FMOVS "+parameter(n.signature.Params().Lookup(name))+", F%d", out(v.r))
	n.f.Emit("VDUP V%d.S[0], V%d.S4", in(v.r), out(v.r))
	return v
}

func (n *neonSet) Return(v Vec) {
	n.f.Emit("FMOVS F%d, "+parameter(n.signature.Results().At(0)), in(v.r))
}

func (n *neonSet) LoadHalves(a Addr) Vec     { return n.apply(a64.FCVTL, n.load("FMOVD", a)) }
func (n *neonSet) StoreHalves(a Addr, v Vec) { n.write("FMOVD", "F", n.apply(a64.FCVTN, v).r, a) }

func (n *neonSet) LoadBytes(a Addr) Vec {
	return n.apply(a64.UXTLH, n.apply(a64.UXTLB, n.load("FMOVS", a)))
}

func (n *neonSet) GatherWords(base Int, offsets Vec) Vec {
	at := func(lane int) Addr {
		offset := n.NewInt()
		n.f.Encode(a64.SMOV(lane), out(offset.r), in(offsets.r))
		return base.Index(offset, 1)
	}
	v := n.load("FMOVS", at(0))
	for lane := 1; lane < neon.Lanes; lane++ {
		n.loadLane(v, lane, at(lane))
	}
	return v
}

// NonZeros narrows the comparisons to bytes, leaves each byte its own bit, and adds them in eights.
func (n *neonSet) NonZeros(a Addr) Int {
	zeros := func(first int) Vec { return n.apply(a64.FCMEQ0, n.load("FMOVQ", a.Plus(4*first))) }
	eight := func(first int) Vec { return n.apply(a64.UZP1H, zeros(first), zeros(first+4)) }
	places := n.constant([4]uint32{0x08040201, 0x80402010, 0x08040201, 0x80402010})
	sixteen := func(first int) Vec { return n.apply(a64.BIC, places, n.apply(a64.UZP1B, eight(first), eight(first+8))) }
	half := func(first int) Vec { return n.apply(a64.ADDPB, sixteen(first), sixteen(first+16)) }
	nibbles := n.apply(a64.ADDPB, half(0), half(32))
	return n.compute("FMOVD F%d", in(n.apply(a64.ADDPB, nibbles, nibbles).r))
}

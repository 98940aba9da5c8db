package optest

import (
	"bytes"
	"fmt"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/tensor"
)

// guardBytes is the width of the band on each side of a tensor: four of the widest vectors.
const guardBytes = 256

// poisons fill whatever a kernel must not rely on. The first reads as NaN or -1, which a kernel may
// rightly write, so a second run has another, which reads as a huge number of any type.
var poisons = [2]byte{0xff, 0x7b}

func fill(data []byte, poison byte) {
	if len(data) > 0 {
		data[0] = poison
	}
	for done := 1; done < len(data); done *= 2 {
		copy(data[done:], data[:done])
	}
}

// guarded is a tensor whose gaps and surroundings hold poison.
type guarded struct {
	*tensor.Tensor
	block, before []byte
}

func newGuarded(typ tensor.Type, w tensor.Window, poison byte) *guarded {
	size := (w.Offset() + w.Span()) * typ.Size()
	g := &guarded{Tensor: new(tensor.Tensor), block: cpu.Alloc[byte](size + 2*guardBytes)}
	fill(g.block, poison)
	g.Bind(typ, w, tensor.HostStorage(g.block).Slice(guardBytes, size))
	return g
}

// remember notes the contents for verify.
func (g *guarded) remember() { g.before = bytes.Clone(g.block) }

// verify reports a change since remember, other than to the elements if they are writable.
func (g *guarded) verify(writable bool) error {
	if writable {
		var elements tensor.Tensor
		elements.Bind(g.Type(), *g.Window(), tensor.HostStorage(g.before[guardBytes:]))
		tensor.Copy(&elements, g.Tensor)
	}
	if bytes.Equal(g.block, g.before) {
		return nil
	}
	at := 0
	for g.block[at] == g.before[at] {
		at++
	}
	return fmt.Errorf("the kernel wrote where it must not, %d bytes from the start of %v with strides %v",
		at-guardBytes-g.Window().Offset()*g.Type().Size(), g.Tensor, g.Window().Strides())
}

// poisonedScratch is how much scratch memory is poisoned before a run.
const poisonedScratch = 64 << 10

// poisonWorker is a job that leaves poison in a worker's scratch memory.
type poisonWorker struct{ poison byte }

func (j *poisonWorker) Do(w *cpu.Worker, _ int) {
	fill(cpu.Scratch[byte](w, poisonedScratch), j.poison)
}

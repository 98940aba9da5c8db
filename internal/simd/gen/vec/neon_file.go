package vec

import (
	"bytes"
	"fmt"

	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/reg"
)

func (f Family) assembleNEON() ([]byte, error) {
	var b bytes.Buffer
	var pool constantPool
	fmt.Fprintf(&b, header+"#include \"go_asm.h\"\n#include \"textflag.h\"\n", "!purego")
	for _, k := range f.Kernels {
		if len(k.among([]Target{neon})) == 0 {
			continue
		}
		signature, err := gotypes.ParseSignature(k.signature())
		if err != nil {
			return nil, err
		}
		m := &Machine{Target: neon}
		n := &neonSet{registers: reg.NewCollection(), signature: signature, newLabel: m.newLabel, pool: &pool}
		m.Instructions = n
		k.Emit(m)
		n.f.Return()
		body, err := n.f.Assemble()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", k.Name+neon.Name, err)
		}
		if n.frame > 0 {
			n.frame += frameHeader - 8 // the assembler adds the return address itself
		}
		fmt.Fprintf(&b, "\nTEXT ·%s%s(SB), $%d-%d\n%s", k.Name, neon.Name, n.frame, signature.Bytes(), body)
	}
	if len(pool) > 0 {
		b.WriteByte('\n')
		for i, w := range pool {
			fmt.Fprintf(&b, "DATA constants<>+%d(SB)/8, $0x%08x%08x\nDATA constants<>+%d(SB)/8, $0x%08x%08x\n", 16*i, w[1], w[0], 16*i+8, w[3], w[2])
		}
		fmt.Fprintf(&b, "GLOBL constants<>(SB), RODATA|NOPTR, $%d\n", 16*len(pool))
	}
	return b.Bytes(), nil
}

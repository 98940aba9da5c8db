//go:build !purego

package simd

import "golang.org/x/sys/cpu"

func detect() []ISA {
	x := &cpu.X86
	switch {
	case !x.HasAVX2 || !x.HasFMA || !x.HasBMI1 || !x.HasBMI2:
		return nil
	case x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL:
		return []ISA{AVX2, AVX512}
	}
	return []ISA{AVX2}
}

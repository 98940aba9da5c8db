//go:build !purego

package simd

import "github.com/klauspost/cpuid/v2"

func accelerates(isa ISA, f Format) bool {
	if isa != AVX512 {
		return isa == AVX2 && (f == Shorts || f == Normalised)
	}
	return cpuid.CPU.Supports(cpuid.AVX512VNNI) && (f != BFloats || cpuid.CPU.Supports(cpuid.AVX512BF16))
}

func permutesBytes() bool { return cpuid.CPU.Supports(cpuid.AVX512VBMI) }

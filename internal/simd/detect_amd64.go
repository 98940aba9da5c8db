//go:build !purego

package simd

import "github.com/klauspost/cpuid/v2"

func detect() []ISA {
	switch {
	case !cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.BMI1, cpuid.BMI2):
		return nil
	case cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL):
		return []ISA{AVX2, AVX512}
	}
	return []ISA{AVX2}
}

// separateAdders holds from Zen 5 on, the one design on which pairing has been measured.
func separateAdders() bool { return cpuid.CPU.VendorID == cpuid.AMD && cpuid.CPU.Family >= 0x1a }

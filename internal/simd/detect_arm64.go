//go:build !purego

package simd

func detect() []ISA { return []ISA{NEON} }

func separateAdders() bool { return false }

//go:build !amd64 || purego

package simd

func accelerates(ISA, Format) bool { return false }

func permutesBytes() bool { return false }

//go:build (!amd64 && !arm64) || purego

package simd

func detect() []ISA { return nil }

func separateAdders() bool { return false }

// Package simd holds the vector kernels of the CPU device.
//
// Each kernel exists as portable Go and as assembly that the module in gen writes for every
// instruction set. Callers pass the [ISA] to use, so one process can run them all. The build tag
// purego leaves the assembly out.
package simd

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

//go:generate go -C gen run .

// ISA is an instruction set that kernels are written for.
type ISA uint8

// The instruction sets, narrowest first.
const (
	Portable ISA = iota // plain Go
	NEON                // every arm64 processor has it
	AVX2                // with FMA
	AVX512              // F, BW, DQ and VL
)

var isas = [...]struct {
	name       string
	lanes      int // float32 values in a vector
	panel      int // columns of the widest matrix tile
	pairedRows int
}{
	Portable: {"portable", 4, 16, 1},
	NEON:     {"neon", 4, 16, 1}, // its paired products are the portable ones
	AVX2:     {"avx2", 8, 16, 3},
	AVX512:   {"avx512", 16, 64, 8},
}

// String returns the name that [ParseISA] reads.
func (isa ISA) String() string { return isas[isa].name }

// Lanes returns the number of float32 values in a vector.
func (isa ISA) Lanes() int { return isas[isa].lanes }

// PairingPays reports whether this machine adds vectors and multiplies them at once, so that
// [Paired] products are faster than plain ones. Sixteen registers are too few to gain from it.
func (isa ISA) PairingPays() bool { return isa == AVX512 && separateAdders() }

// ParseISA returns the instruction set with the given name, in any letter case.
func ParseISA(name string) (ISA, error) {
	var names []string
	for i, isa := range isas {
		if strings.EqualFold(name, isa.name) {
			return ISA(i), nil
		}
		names = append(names, isa.name)
	}
	return Portable, fmt.Errorf("unknown instruction set %q, want one of %s", name, strings.Join(names, ", "))
}

// Available lists the instruction sets that this machine and build can run, slowest first. The
// environment variable BEVRT_ISA names the last one to allow.
func Available() []ISA {
	all := append([]ISA{Portable}, detect()...)
	if limit, err := ParseISA(os.Getenv(limitVariable)); err == nil {
		return slices.DeleteFunc(all, func(isa ISA) bool { return isa > limit })
	}
	return all
}

// Best returns the fastest of the [Available] instruction sets.
func Best() ISA { return slices.Max(Available()) }

// CheckEnvironment reports a value of BEVRT_ISA that names no instruction set.
func CheckEnvironment() error {
	if name := os.Getenv(limitVariable); name != "" {
		if _, err := ParseISA(name); err != nil {
			return fmt.Errorf("%s: %w", limitVariable, err)
		}
	}
	return nil
}

const limitVariable = "BEVRT_ISA"

// Command gen writes the assembly of package simd into the parent directory.
//
// With no arguments it writes every family of kernels; otherwise those that are named.
package main

import (
	"log"
	"os"
	"slices"

	"github.com/bevrt/bevrt/internal/simd/gen/vec"
)

// families has one entry, and this directory one file, for each family of kernels.
var families = []vec.Family{
	gemmFamily,
	pairedFamily,
	sampleFamily,
	pixelsFamily,
	winogradFamily,
	mapFamily,
	moveFamily,
	foldFamily,
	filterFamily,
	narrowFamily,
	headsFamily,
	levelsFamily,
}

// onlyX86 marks the kernels that NEON leaves to their portable twins.
var onlyX86 = []string{"AVX2", "AVX512"}

func main() {
	for _, family := range families {
		if len(os.Args) > 1 && !slices.Contains(os.Args[1:], family.Name) {
			continue
		}
		if err := family.Write(".."); err != nil {
			log.Fatalf("%s: %v", family.Name, err)
		}
	}
}

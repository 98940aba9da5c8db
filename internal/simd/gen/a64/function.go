// Package a64 writes arm64 functions in Go assembly, and allocates their registers.
//
// Go's assembler lacks most vector arithmetic, so that is written as machine words, each with
// the disassembler's spelling in a comment.
package a64

import (
	"bytes"
	"fmt"

	"github.com/mmcloughlin/avo/reg"
)

// Operand is one mention of a virtual register. It prints as the number of the real one.
type Operand struct {
	reg.Register
	reads, writes bool
}

// In is a register that the instruction reads.
func In(r reg.Register) Operand { return Operand{Register: r, reads: true} }

// Out is a register that the instruction replaces.
func Out(r reg.Register) Operand { return Operand{Register: r, writes: true} }

// InOut is a register that the instruction changes, or replaces in part.
func InOut(r reg.Register) Operand { return Operand{Register: r, reads: true, writes: true} }

// Encoding is an instruction whose registers go, in the order of Text, into the fields d, n and m.
type Encoding struct {
	Bits uint32
	Text string // with %d for each register
}

var fields = [...]int{0, 5, 16}

type instruction struct {
	text     string // with %d for each operand
	operands []Operand
	bits     uint32 // zero if the assembler knows the instruction
	label    string // that stands here, in place of an instruction
	target   string // of a branch
	leaves   bool   // never goes on to the next instruction
	copies   bool   // its first operand to its second
}

// Function is a list of instructions on virtual registers.
type Function struct {
	code, aside []instruction
}

func (f *Function) add(i instruction) { f.code = append(f.code, i) }

// Emit adds an instruction in Go's syntax, with %d for each operand.
func (f *Function) Emit(text string, operands ...Operand) {
	f.add(instruction{text: text, operands: operands})
}

// Encode adds an instruction as a machine word.
func (f *Function) Encode(e Encoding, operands ...Operand) {
	f.add(instruction{text: e.Text, bits: e.Bits, operands: operands})
}

// Prepend is [Function.Emit] at the start of the function.
func (f *Function) Prepend(text string, operands ...Operand) {
	f.code = append([]instruction{{text: text, operands: operands}}, f.code...)
}

// Copy is dst = src. It vanishes if both can live in one register.
func (f *Function) Copy(dst, src reg.Register) {
	text := "MOVD R%d, R%d"
	if dst.Kind() == reg.KindVector {
		text = "VMOV V%d.B16, V%d.B16"
	}
	f.add(instruction{text: text, operands: []Operand{In(src), Out(dst)}, copies: true})
}

// Replacing returns where to read r, for an instruction that combines it with other and then
// replaces it. If r has only just been copied, the copy is taken back and its source serves.
func (f *Function) Replacing(r, other reg.Register) reg.Register {
	last := len(f.code) - 1
	if last < 0 || r == other || !f.code[last].copies || f.code[last].operands[1].Register != r {
		return r
	}
	source := f.code[last].operands[0].Register
	f.code = f.code[:last]
	return source
}

// Label names this place.
func (f *Function) Label(name string) { f.add(instruction{label: name}) }

// Branch adds a conditional branch, whose text ends where the label is to follow.
func (f *Function) Branch(text, label string, operands ...Operand) {
	f.add(instruction{text: text + " " + label, operands: operands, target: label})
}

// Jump goes to the label.
func (f *Function) Jump(label string) { f.leave(instruction{text: "B " + label, target: label}) }

// Return leaves the function.
func (f *Function) Return() { f.leave(instruction{text: "RET"}) }

// leave adds an instruction that nothing falls through, so what was set aside can follow it.
func (f *Function) leave(i instruction) {
	i.leaves = true
	f.add(i)
	f.code, f.aside = append(f.code, f.aside...), nil
}

// Aside keeps what rare emits out of the usual path. It starts with a label and ends with a jump.
func (f *Function) Aside(rare func()) {
	code, aside := f.code, f.aside
	f.code, f.aside = nil, nil
	rare()
	f.code, f.aside = code, append(aside, f.code...)
}

// Assemble allocates registers and returns the body of the function.
func (f *Function) Assemble() ([]byte, error) {
	registers, err := allocate(f.code)
	if err != nil {
		return nil, err
	}
	var b bytes.Buffer
	for at, i := range f.code {
		numbers, word := make([]any, len(i.operands)), i.bits
		for j, number := range registers[at] {
			if numbers[j] = number; i.bits != 0 {
				word |= uint32(number) << fields[j]
			}
		}
		switch text := fmt.Sprintf(i.text, numbers...); {
		case i.label != "":
			fmt.Fprintf(&b, "%s:\n", i.label)
		case i.copies && numbers[0] == numbers[1]:
		case i.bits != 0:
			fmt.Fprintf(&b, "\tWORD $%#08x // %s\n", word, text)
		default:
			fmt.Fprintf(&b, "\t%s\n", text)
		}
	}
	return b.Bytes(), nil
}

package a64_test

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// The comment beside each machine word in the arm64 assembly must be what GNU's disassembler reads in it.
func TestWordsMatchDisassembler(t *testing.T) {
	objdump, err := exec.LookPath("aarch64-linux-gnu-objdump")
	if err != nil {
		t.Skip(err)
	}
	files, _ := filepath.Glob("../../*_arm64.s")
	var code []byte
	var comments []string
	for _, file := range files {
		assembly, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`WORD \$0x(\w{8}) // (.*)`).FindAllStringSubmatch(string(assembly), -1) {
			word, _ := strconv.ParseUint(match[1], 16, 32)
			code, comments = binary.LittleEndian.AppendUint32(code, uint32(word)), append(comments, match[2])
		}
	}
	path := filepath.Join(t.TempDir(), "words")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	listing, err := exec.Command(objdump, "-D", "-b", "binary", "-m", "aarch64", path).Output()
	if err != nil {
		t.Fatal(err)
	}
	lines := regexp.MustCompile(`:\t(\w{8}) \t(.*)`).FindAllStringSubmatch(string(listing), -1)
	if len(comments) == 0 || len(lines) != len(comments) {
		t.Fatalf("read %d instructions in %d words", len(lines), len(comments))
	}
	for i, line := range lines {
		if got := strings.Join(strings.Fields(line[2]), " "); got != comments[i] {
			t.Fatalf("%s is %q, not %q", line[1], got, comments[i])
		}
	}
	t.Log(len(lines), "words")
}

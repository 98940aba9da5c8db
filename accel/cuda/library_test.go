package cuda

import (
	"strings"
	"testing"
)

func TestAMissingLibraryIsNamedWithItsRemedy(t *testing.T) {
	_, err := load("install it", releases("libabsent", 14)...)
	for _, want := range []string{"libabsent.so.13 or libabsent.so.12", "install it"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestAFailedCompilationQuotesTheLog(t *testing.T) {
	compiler, err := NewCompiler()
	if err != nil {
		t.Skip(err)
	}
	if _, err := compiler.Compile("__global__ void f() { undeclared(); }", "f", 87); err == nil || !strings.Contains(err.Error(), "undeclared") {
		t.Errorf("got %v", err)
	}
}

func TestExhaustedMemoryNamesTheSize(t *testing.T) {
	device, err := Open(0)
	if err != nil {
		t.Skip(err)
	}
	if _, err := device.Alloc(1 << 45); err == nil || !strings.Contains(err.Error(), "35184372088832 bytes are needed") {
		t.Errorf("got %v", err)
	}
	if _, err := Open(999); err == nil || !strings.Contains(err.Error(), "no GPU 999") {
		t.Errorf("got %v", err)
	}
	if err := device.Close(); err != nil {
		t.Error(err)
	}
}

package optest

import (
	"testing"

	"github.com/bevrt/bevrt/accel"
)

// Need skips the rest of a test if this processor cannot compute at a precision.
func Need(t testing.TB, p accel.Precision) {
	t.Helper()
	all, err := hosts()
	if err != nil {
		t.Fatal(err)
	}
	if err := all[len(all)-1].serial.Supports(p); err != nil {
		t.Skip(err)
	}
}

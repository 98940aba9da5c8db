package optest

import (
	"errors"
	"testing"

	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
)

// Bench times a case's fast CPU kernel, in a sub-benchmark for each instruction set, on as many
// threads as the flag -cpu says. Inputs lie as given if the kernel accepts that, else as it asks.
func Bench(b *testing.B, c Case) {
	b.Helper()
	must(b, c.complete(ops.Def{}))
	op, ok := c.Op.(ops.Op)
	if !ok {
		b.Fatalf("%T has no kernel of its own", c.Op)
	}
	for _, isa := range cpu.ISAs() {
		b.Run(isa.String(), func(b *testing.B) {
			device, err := cpu.NewWithISA(0, isa)
			must(b, err)
			t := newTrial(op, &c, plain)
			b.Cleanup(func() { must(b, device.Close()) })
			must(b, t.load(device))
			must(b, errors.Join(t.prepare(0), t.stream.Begin(nil)))
			defer func() { must(b, t.stream.End()) }()
			t.time(b)
		})
	}
}

func (t *trial) time(b *testing.B) {
	b.Helper()
	must(b, t.again())
	b.ReportAllocs()
	for b.Loop() {
		must(b, t.again())
	}
	if t.c.Flops > 0 {
		b.ReportMetric(float64(t.c.Flops)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
	}
}

func must(t T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

package ops_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

type Window struct {
	Kernel []int `attr:"kernel,required"`
}

type configured struct {
	ops.Copy
	Window
	Mode   string      `attr:"mode,oneof=nearest|linear"`
	Gain   float32     `attr:"gain"`
	Signed bool        `attr:"signed"`
	To     tensor.Type `attr:"to"`
	End    *int        `attr:"end"`
	Opset  int         `attr:",opset"`
}

var configuredDef = ops.DefineAs("test", "Configured", configured{Mode: "nearest", Gain: 2}).Ignoring("hint")

func TestAttributesRoundTrip(t *testing.T) {
	attrs := graph.Attributes{"kernel": []int64{3, 1}, "signed": int64(1), "to": int64(10), "end": int64(-1), "mode": "linear"}
	want := configured{Window: Window{[]int{3, 1}}, Mode: "linear", Gain: 2, Signed: true, To: tensor.Float16, End: new(-1), Opset: 7}
	if got := ops.Encode(want, configuredDef.Prototype()); !reflect.DeepEqual(got, attrs) {
		t.Errorf("encoded as %v", got)
	}
	attrs["hint"] = "anything"
	if got, err := configuredDef.Parse(attrs, 7); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded as %+v: %v", got, err)
	}
}

func TestBadAttributes(t *testing.T) {
	kernel := []int64{1}
	for want, attrs := range map[string]graph.Attributes{
		`attribute "kernel" is required`:                   {},
		`unknown attribute "stride"`:                       {"kernel": kernel, "stride": kernel},
		`"mode" is "cubic", want nearest or linear`:        {"kernel": kernel, "mode": "cubic"},
		`"signed" is 2, want 0 or 1`:                       {"kernel": kernel, "signed": int64(2)},
		`"to" is 257, which is out of range`:               {"kernel": kernel, "to": int64(257)},
		`"gain" is "high", want a float`:                   {"kernel": kernel, "gain": "high"},
		`"kernel" is 3, want a list`:                       {"kernel": int64(3)},
		`"kernel" is [1.5], want an integer in each place`: {"kernel": []float32{1.5}},
	} {
		if _, err := configuredDef.Parse(attrs, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestRegistryPicksByOpsetThenByOrder(t *testing.T) {
	version := func(gain float32) ops.Def { return ops.DefineAs("", "Op", configured{Gain: gain}) }
	registry := ops.NewRegistry(version(13).Since(13), version(6).Since(6).Alias("Op2").In("other"), version(-13).Since(13))
	for _, c := range []struct {
		domain, name string
		opset        int
		want         float32
	}{{"", "Op", 5, 0}, {"", "Op", 12, 6}, {"", "Op", 20, -13}, {"other", "Op2", 20, 6}, {"third", "Op", 20, 0}} {
		def, _ := registry.Lookup(c.domain, c.name, c.opset)
		if got, _ := def.Prototype().(configured); got.Gain != c.want {
			t.Errorf("%+v found version %v", c, got.Gain)
		}
	}
}

package assemble

import (
	"reflect"
	"strings"
	"testing"

	"github.com/bevrt/bevrt/models"
)

func parse(text string) (Params, error) {
	p := NuScenes()
	p.Range = [6]float64{3: 1, 1, 1}
	if err := decodeParams([]byte(text), &p); err != nil {
		return p, err
	}
	return p, p.Settle(models.Options{})
}

func TestSpellingsOfOneFile(t *testing.T) {
	want, _ := parse("")
	want.Classes, want.RawWidth = []string{"car", "bus"}, 800
	for _, text := range []string{
		"class_names: [car, bus]\nraw_image_width: 800",
		"\ufeff---\r\n# ours\r\n/**:\r\n  ros__parameters:\r\n\r\n    RAW_IMAGE_WIDTH: 800.0\r\n    class_names:\r\n      - 'CAR'\r\n      - Bus\r\n---\r\n",
	} {
		if got, err := parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
}

var faults = map[string]string{
	"raw_image_width:":                        "line 1: raw_image_width lacks a value",
	"raw_image_width: 1.5":                    "want a whole number",
	"raw_image_width: wide":                   "wide",
	"image_std: [1, 1]":                       "has 2 values, want 3",
	"image_std: [1, .nan, 1]":                 "out of range",
	"score_threshold: 2":                      "want 0 to 1",
	"class_names: []":                         "empty",
	"channel_order: yuv":                      "want rgb or bgr",
	"point_cloud_range: [0, 0, 0, 1, -1, 1]":  "least x",
	"max_time_gap: 1\nmax_time_gap: 2":        "already defined",
	"max_time_gap: 1\n---\nmax_time_gap: 2\n": "more than one",
	"- 1":                "want parameters",
	`"": 1`:              "no parameter",
	"image_std:\n  x: 1": "line",
}

func TestFaultyParameters(t *testing.T) {
	for text, want := range faults {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func FuzzParams(f *testing.F) {
	for text := range faults {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := parse(text); err == nil && (len(p.Classes) == 0 || !(p.Range[0] < p.Range[3])) {
			t.Fatalf("it accepted %+v", p)
		}
	})
}

package main

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestBenchProfileAndTrace(t *testing.T) {
	const folder = valid + "dynamic_batch/"
	path := filepath.Join(t.TempDir(), "trace.json")
	var report benchReport
	call(t, 0, "bench", folder+"model.onnx", "--dim", "cameras=2", "--dim", "h=8", "--dim", "w=6",
		"--runs", "3", "--json", "--profile", "--trace", path).decode(&report)
	if report.Runs != 3 || !report.Generated || report.Load <= 0 || !slices.IsSorted([]float64{0, report.Min, report.Median, report.P99, report.Max}) {
		t.Errorf("the report is %+v", report)
	}
	const flops = 2 * (2 * 4 * 4 * 3) * (3 * 3 * 3) // the outputs, times the weights of one filter
	conv := slices.IndexFunc(report.Profile, func(s stepProfile) bool { return slices.Contains(s.Nodes, "c") })
	if conv < 0 || math.Round(report.Profile[conv].GFLOP*1e9) != flops {
		t.Errorf("the profile is %+v, want a convolution of %d FLOP", report.Profile, flops)
	}
	var trace struct{ TraceEvents []struct{ Name, Ph string } }
	data, err := os.ReadFile(path)
	noError(t, err)
	noError(t, json.Unmarshal(data, &trace))
	if len(trace.TraceEvents) != 3*len(report.Profile) || trace.TraceEvents[0].Ph != "X" {
		t.Errorf("the trace is %s", data)
	}
}

func TestBenchTable(t *testing.T) {
	const folder = valid + "odd_names/"
	call(t, 0, "bench", folder+"model.onnx", "--runs", "1", "--profile").says("median", "GFLOP/s", "層 1", `["批"] to be 1`)
	call(t, 0, "bench", folder+"model.onnx", "--runs", "1", "--inputs", folder+"test_data_set_0").says("over 1 runs")
	call(t, 1, "bench", folder+"model.onnx", "--dim", "批=100000", "--max-memory", "1").says("memory limit of 1 MiB")
	call(t, 1, "bench", folder+"model.onnx", "--dim", "批=10000000000").says("limit")
}

func TestPercentiles(t *testing.T) {
	times := make([]float64, 200)
	for i := range times {
		times[i] = float64(i + 1)
	}
	got := []float64{median(times), percentile(times, 90), percentile(times, 99), percentile(times[:1], 99)}
	if want := []float64{100.5, 180, 198, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

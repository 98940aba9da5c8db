package cuda

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"unsafe"
)

// TestConstantsMatchHeaders reads the headers in the folders that CPATH lists.
func TestConstantsMatchHeaders(t *testing.T) {
	var headers []byte
	for _, name := range []string{"cuda.h", "cublasLt.h", "cublas_api.h", "library_types.h", "cudnn_graph.h"} {
		before := len(headers)
		for _, folder := range filepath.SplitList(os.Getenv("CPATH")) {
			text, _ := os.ReadFile(filepath.Join(folder, name))
			headers = append(headers, text...)
		}
		if len(headers) == before {
			t.Skipf("no folder in CPATH has %s", name)
		}
	}
	values := map[string]int64{}
	for _, m := range regexp.MustCompile(`\b(CU\w+)(?:\s+CUDNN_DEPRECATED_ENUM)?\s*=\s*(0x[[:xdigit:]]+|\d+)\s*[,}/\n]`).FindAllSubmatch(headers, -1) {
		values[string(m[1])], _ = strconv.ParseInt(string(m[2]), 0, 64)
	}
	source, err := os.ReadFile("constants.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range regexp.MustCompile(`(\w+)\s+= (\d+)\s*(?:// (\w+))?`).FindAllSubmatch(source, -1) {
		if want, ok := values[string(m[3])]; !ok || strconv.FormatInt(want, 10) != string(m[2]) {
			t.Errorf("%s is %s, but the headers give %s as %d (found: %v)", m[1], m[2], m[3], want, ok)
		}
	}
}

func TestHeuristicHasTheHeadersSize(t *testing.T) {
	if size := unsafe.Sizeof(heuristic{}); size != 96 {
		t.Errorf("it has %d bytes, want 96", size)
	}
}

const samplePTX = `.visible .entry other(.param .u32 a)
.visible .entry f(
	.param .u64 .ptr .align 1 f_param_0,
	.param .align 8 .b8 f_param_1[16],
	.param .f32 f_param_2,
	.param .u8 f_param_3
)`

func TestParamSizes(t *testing.T) {
	if got, want := paramSizes([]byte(samplePTX), "f"), []int{8, 16, 4, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzParamSizes(f *testing.F) {
	f.Add([]byte(samplePTX))
	f.Fuzz(func(t *testing.T, ptx []byte) {
		if sizes := paramSizes(ptx, "f"); len(sizes) > len(ptx) {
			t.Errorf("%d parameters in %d bytes", len(sizes), len(ptx))
		}
	})
}

package onnx

import (
	"math"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/bevrt/bevrt/tensor"
)

func TestTypedStorage(t *testing.T) {
	for _, c := range []struct {
		stored tensorProto
		want   *tensor.Tensor
	}{
		{tensorProto{Floats: []float32{1.5, -2}}, tensor.Vector[float32](1.5, -2)},
		{tensorProto{Doubles: []float64{0.1, 3}}, tensor.Vector(0.1, 3)},
		{tensorProto{Int32s: []int32{0x3e00, 0xc000}}, tensor.Vector(tensor.ToF16(1.5), tensor.ToF16(-2))},
		{tensorProto{Int32s: []int32{0x3fc0, 0xc000}}, tensor.Vector(tensor.ToBF16(1.5), tensor.ToBF16(-2))},
		{tensorProto{Int32s: []int32{-128, 127}}, tensor.Vector[int8](-128, 127)},
		{tensorProto{Int32s: []int32{0, 65535}}, tensor.Vector[uint16](0, 65535)},
		{tensorProto{Int32s: []int32{1, 0}}, tensor.Vector(true, false)},
		{tensorProto{Int64s: []int64{math.MinInt64, 1}}, tensor.Vector[int64](math.MinInt64, 1)},
		{tensorProto{Uint64s: []uint64{math.MaxUint32, 1}}, tensor.Vector[uint32](math.MaxUint32, 1)},
		{tensorProto{Uint64s: []uint64{math.MaxUint64, 1}}, tensor.Vector[uint64](math.MaxUint64, 1)},
	} {
		c.stored.Type, c.stored.Dims = int32(c.want.Type()), []int64{2}
		wantTensor(t, must(t)(Decode(returning(&c.stored))).Outputs[0].Value.Const, c.want)
	}
}

func TestBoolsAreZeroOrOne(t *testing.T) {
	_, got, err := DecodeTensor(pack(&tensorProto{Type: 9, Dims: []int64{2}, Raw: &span{0, 255}}))
	if err != nil || string(got.Bytes()) != "\x00\x01" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestOnlyLargeWeightsAliasTheFile(t *testing.T) {
	for size, aliases := range map[int]bool{aliasFrom - 1: false, aliasFrom: true} {
		data := returning(&tensorProto{Type: 2, Dims: []int64{int64(size)}, Raw: new(make(span, size))})
		w := must(t)(Decode(data)).Outputs[0].Value.Const
		if w.Storage().Overlaps(tensor.HostStorage(data)) != aliases {
			t.Errorf("%d bytes: aliasing is %v", size, !aliases)
		}
	}
}

func TestEncodeTensorOfAView(t *testing.T) {
	matrix := tensor.Of([]int32{1, 2, 3, 4, 5, 6}, 2, 3)
	data, err := EncodeTensor("größe", matrix.View(matrix.Window().Transpose([]int{1, 0})))
	if err != nil {
		t.Fatal(err)
	}
	name, got, err := DecodeTensor(data)
	if err != nil || name != "größe" {
		t.Fatalf("got %q, %v", name, err)
	}
	wantTensor(t, got, tensor.Of([]int32{1, 4, 2, 5, 3, 6}, 3, 2))
}

// external is a uint8[4] in another file.
func external(location, offset string) *tensorProto {
	return &tensorProto{Type: 2, Dims: []int64{4}, Location: new(int32(locationExternal)),
		External: []*entryProto{{"location", location}, {"offset", offset}}}
}

func TestExternalData(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(t.TempDir())
	for path, text := range map[string]string{
		"model/sub/w.bin": "..abcd", "private/w.bin": "..abcd", "blobs/2": "..abcd", "model/lfs.bin": lfsPointer.magic,
	} {
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, []byte(text), 0o600))
	}
	check(os.Mkdir("snapshot", 0o700))
	for link, target := range map[string]string{
		"model/inside": "sub/w.bin", "model/escape": "../private/w.bin", "model/door": "../private",
		"snapshot/m.onnx": "../blobs/1", "snapshot/w.bin": "../blobs/2", "snapshot/escape": "../private/w.bin",
	} {
		if err := os.Symlink(target, link); err != nil {
			t.Skip("no symbolic links here:", err)
		}
	}
	absolute, err := filepath.Abs("private/w.bin")
	check(err)
	for _, c := range []struct{ folder, location, offset, wantErr string }{
		{"model", "sub/w.bin", "2", ""},
		{"model", `.\sub\w.bin`, "2", ""},
		{"model", "inside", "2", ""},
		{"snapshot", "w.bin", "2", ""},
		{"model", "../private/w.bin", "2", "outside"},
		{"model", absolute, "2", "outside"},
		{"model", "escape", "2", "outside"},
		{"model", "door/w.bin", "2", "outside"},
		{"snapshot", "escape", "2", "outside"},
		{"model", "sub", "0", "not a regular file"},
		{"model", "gone.bin", "0", "copied along"},
		{"model", "lfs.bin", "0", "Git LFS"},
		{"model", "sub/w.bin", "3", "truncated"},
		{"model", "sub/w.bin", "-1", "not a count"},
		{"model", "sub/w.bin", "9223372036854775807", "truncated"},
	} {
		t.Run(c.folder+" "+c.location, func(t *testing.T) {
			path := filepath.Join(c.folder, "m.onnx")
			check(os.WriteFile(path, returning(external(c.location, c.offset)), 0o600))
			g, err := Load(path)
			if c.wantErr != "" {
				wantError(t, err, c.wantErr)
				return
			}
			wantTensor(t, must(t)(g, err).Outputs[0].Value.Const, tensor.Vector([]byte("abcd")...))
		})
	}
}

func TestLoadFS(t *testing.T) {
	fsys := fstest.MapFS{
		"a/m.onnx": {Data: returning(external("w.bin", "0"))}, "a/w.bin": {Data: []byte("abcd")},
		"b/m.onnx": {Data: returning(external("../a/w.bin", "0"))},
	}
	wantTensor(t, must(t)(LoadFS(fsys, "a/m.onnx")).Outputs[0].Value.Const, tensor.Vector([]byte("abcd")...))
	_, err := LoadFS(fsys, "b/m.onnx")
	wantError(t, err, "outside")
	_, err = LoadFS(fsys, "a")
	wantError(t, err, "folder")
}

func TestOffsetBeyond4GiB(t *testing.T) {
	t.Chdir(t.TempDir())
	file, err := os.Create("w.bin")
	if err == nil {
		_, err = file.WriteAt([]byte("abcd"), 5_000_000_000) // a sparse file
		_ = file.Close()
	}
	if err == nil {
		err = os.WriteFile("m.onnx", returning(external("w.bin", "5000000000")), 0o600)
	}
	if err != nil {
		t.Skip("cannot make a large sparse file:", err)
	}
	wantTensor(t, must(t)(Load("m.onnx")).Outputs[0].Value.Const, tensor.Vector([]byte("abcd")...))
}

package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"
)

// headSize is how much of a file is examined before the rest is read.
const headSize = 4096

// impostor is a kind of file that often turns up under a model's name. Its magic is in lower case.
type impostor struct {
	offset      int
	magic, what string
}

var lfsPointer = impostor{0, "version https://git-lfs", "a Git LFS pointer: run `git lfs pull` to fetch the real one"}

var impostors = []impostor{
	{0, "pk\x03\x04", "a zip archive, such as a PyTorch checkpoint: unpack it or export it to ONNX"},
	{0, "\x1f\x8b", "a gzip archive: unpack it first"},
	{257, "ustar", "a tar archive: unpack it first"},
	{0, "\x80\x02", "a Python pickle, such as an old PyTorch checkpoint: export it to ONNX"},
	{0, "\x80\x04\x95", "a Python pickle: export it to ONNX"},
	{0, "\x89hdf", "an HDF5 file: export it to ONNX"},
	{0, "\x93numpy", "a NumPy array"},
	{0, "ptrt", "a TensorRT engine: use the ONNX file that it was built from"},
	{0, "ftrt", "a TensorRT engine: use the ONNX file that it was built from"},
	{4, "tfl3", "a TensorFlow Lite model: convert it to ONNX"},
	{4, "ortm", "in ONNX Runtime's own format: use the ONNX file that it was made from"},
	{8, `{"`, "a safetensors file, which holds weights only: export the model to ONNX"},
}

// diagnose says why a file of the given size, which starts with head, cannot be a whole
// protobuf message of the wanted kind. A negative size is unknown.
func diagnose(head []byte, size int, wanted string) error {
	if len(head) == 0 {
		return errors.New("the file is empty")
	}
	_, claimed, wellFormed := measure(head)
	start := head[:min(len(head), headSize)]
	if wellFormed && claimed == size && !isText(start) {
		return nil
	}
	for _, kind := range impostors {
		if bytes.HasPrefix(lowerASCII(start[min(kind.offset, len(start)):]), []byte(kind.magic)) {
			return fmt.Errorf("the file is %s", kind.what)
		}
	}
	text := lowerASCII(bytes.TrimSpace(bytes.TrimPrefix(start, []byte("\ufeff"))))
	switch {
	case bytes.HasPrefix(text, []byte(lfsPointer.magic)):
		return fmt.Errorf("the file is %s", lfsPointer.what)
	case bytes.HasPrefix(text, []byte("<")):
		return errors.New("the file is a web page (HTML or XML): the download probably saved a sign-in or error page")
	case isText(start):
		return fmt.Errorf("the file is text, not %s: it starts with %.40q", wanted, start)
	case !wellFormed:
		return fmt.Errorf("the file is not %s, or it is damaged", wanted)
	case size >= 0 && claimed > size:
		return fmt.Errorf("the file is truncated, or not %s: it has %d bytes and needs at least %d", wanted, size, claimed)
	}
	return nil
}

func isText(data []byte) bool {
	whole := bytes.TrimRight(data, string(utf8.RuneError)) // the last character may be cut
	return len(whole) > 0 && utf8.Valid(whole) &&
		!bytes.ContainsFunc(whole, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}

// lowerASCII leaves bytes that are not text alone, unlike bytes.ToLower.
func lowerASCII(data []byte) []byte {
	lower := bytes.Clone(data)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return lower
}

package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/bevrt/bevrt/internal/pages"
)

// opener opens a clean, slash-separated location below the model's folder.
type opener func(location string) (fs.File, error)

var errOutside = errors.New("it lies outside the model's folder")

func besideOnDisk(model string) opener {
	return func(location string) (fs.File, error) {
		folder, _ := filepath.Split(model) // not Dir, whose cleaning would misread "link/.."
		target, err := realPath(folder + filepath.FromSlash(location))
		if err != nil {
			return nil, err
		}
		realFolder, folderErr := realPath(folder + ".")
		realModel, modelErr := realPath(model)
		info, statErr := os.Stat(target)
		if err := errors.Join(folderErr, modelErr, statErr); err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() { // opening a pipe would block
			return nil, errors.New("it is not a regular file")
		}
		for _, allowed := range []string{realFolder, filepath.Dir(realModel)} {
			if below, err := filepath.Rel(allowed, target); err == nil && filepath.IsLocal(below) {
				return os.OpenInRoot(allowed, below)
			}
		}
		return nil, errOutside
	}
}

func realPath(name string) (string, error) {
	if !filepath.IsAbs(name) {
		cwd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		name = cwd + string(filepath.Separator) + name
	}
	return filepath.EvalSymlinks(name)
}

// externalData reads weights from the files beside a model. It keeps one file open,
// since a model may have a file for each of thousands of tensors.
type externalData struct {
	open     opener
	location string
	file     fs.File
	reader   io.ReaderAt
	size     int

	ranges map[dataRange][]byte
	taken  map[string]int // bytes read from each location
}

type dataRange struct {
	location     string
	offset, size int
}

// maxRereads bounds how often overlapping tensors may read one file over.
const maxRereads = 4

func (e *externalData) read(entries []*entryProto, size int) ([]byte, error) {
	keys := map[string]string{"offset": "0"}
	for _, entry := range entries {
		keys[entry.Key] = entry.Value
	}
	body, err := e.readKeys(keys, size)
	if err != nil {
		return nil, fmt.Errorf("external data %q: %w", keys["location"], err)
	}
	return body, nil
}

func (e *externalData) readKeys(keys map[string]string, size int) ([]byte, error) {
	location := path.Clean(strings.ReplaceAll(keys["location"], `\`, "/"))
	offset, err := strconv.Atoi(keys["offset"])
	switch length := keys["length"]; {
	case e.open == nil:
		return nil, errors.New("it can only be found if the model is loaded from a path or a file system")
	case !filepath.IsLocal(location):
		return nil, errOutside
	case err != nil || offset < 0:
		return nil, fmt.Errorf("offset %q is not a count of bytes", keys["offset"])
	case length != "" && length != "0" && length != strconv.Itoa(size):
		return nil, fmt.Errorf("its length is %q, but the tensor's shape needs %d bytes", length, size)
	}
	wanted := dataRange{location, offset, size}
	if body, ok := e.ranges[wanted]; ok {
		return body, nil
	}
	if err := e.use(location); err != nil {
		return nil, err
	}
	if err := e.check(wanted); err != nil {
		return nil, err
	}
	body := pages.Alloc[byte](size)
	if n, err := e.reader.ReadAt(body, int64(offset)); n < size {
		return nil, err
	}
	e.ranges[wanted] = body
	return body, nil
}

func (e *externalData) check(r dataRange) error {
	head := make([]byte, len(lfsPointer.magic))
	if _, err := e.reader.ReadAt(head, 0); err == nil && string(head) == lfsPointer.magic {
		return fmt.Errorf("the file is %s", lfsPointer.what)
	}
	if r.offset > e.size || r.size > e.size-r.offset {
		return fmt.Errorf("the file is truncated: it has %d bytes, and the tensor needs %d from offset %d", e.size, r.size, r.offset)
	}
	if e.taken[r.location] += r.size; e.taken[r.location]/maxRereads > e.size {
		return fmt.Errorf("overlapping tensors read the file more than %d times over", maxRereads)
	}
	return nil
}

// use makes location the open file.
func (e *externalData) use(location string) error {
	if e.file != nil && e.location == location {
		return nil
	}
	if e.close(); e.ranges == nil {
		e.ranges, e.taken = map[dataRange][]byte{}, map[string]int{}
	}
	file, err := e.open(location)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: it must be copied along with the model", fs.ErrNotExist)
	} else if err != nil {
		return err
	}
	e.file, e.location = file, location
	info, err := file.Stat()
	if err != nil {
		return err
	}
	e.size = int(info.Size())
	if reader, ok := file.(io.ReaderAt); ok {
		e.reader = reader
		return nil
	}
	data, err := io.ReadAll(file) // a compressed file cannot be read in parts
	e.reader = bytes.NewReader(data)
	return err
}

func (e *externalData) close() {
	if e.file != nil {
		_ = e.file.Close()
		e.file = nil
	}
}

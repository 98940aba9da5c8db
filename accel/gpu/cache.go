package gpu

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
)

// cache keeps values on disk between processes. It is only ever a shortcut: an entry that
// is missing, damaged or cannot be written is simply made again.
type cache struct {
	folder string
	scope  string // the GPU and the versions on which every entry depends
}

func (c cache) path(key string) string {
	sum := sha256.Sum256([]byte(c.scope + "\x00" + key))
	return filepath.Join(c.folder, hex.EncodeToString(sum[:16]))
}

func (c cache) read(key string, value any) bool {
	if c.folder == "" {
		return false
	}
	data, err := os.ReadFile(c.path(key))
	if err != nil || len(data) < sha256.Size {
		return false
	}
	sum, body := [sha256.Size]byte(data), data[sha256.Size:]
	return sum == sha256.Sum256(body) && gob.NewDecoder(bytes.NewReader(body)).Decode(value) == nil
}

func (c cache) write(key string, value any) {
	var body bytes.Buffer
	if c.folder == "" || gob.NewEncoder(&body).Encode(value) != nil || os.MkdirAll(c.folder, 0o700) != nil {
		return
	}
	file, err := os.CreateTemp(c.folder, "partial")
	if err != nil {
		return
	}
	sum := sha256.Sum256(body.Bytes())
	_, err = file.Write(append(sum[:], body.Bytes()...))
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), c.path(key)) != nil {
		_ = os.Remove(file.Name())
	}
}

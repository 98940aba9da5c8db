package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// outputFile is a file to be written.
type outputFile struct {
	path string
	data []byte
}

// writeFiles writes every file under a temporary name before any takes its own, so
// that a failure leaves nothing half-written.
func writeFiles(files ...outputFile) error {
	var renames [][2]string
	defer func() {
		for _, pair := range renames {
			_ = os.Remove(pair[0]) // it is gone already after a success
		}
	}()
	for _, file := range files {
		path, mode := file.path, os.FileMode(0o666)
		if info, err := os.Stat(path); err == nil {
			if mode = info.Mode(); !mode.IsRegular() { // such as /dev/stdout, which must not be replaced
				if err := os.WriteFile(path, file.data, mode); err != nil {
					return err
				}
				continue
			}
			if path, err = filepath.EvalSymlinks(path); err != nil {
				return err
			}
		}
		temporary := filepath.Join(filepath.Dir(path), ".bevrt-"+rand.Text())
		renames = append(renames, [2]string{temporary, path})
		if err := os.WriteFile(temporary, file.data, mode); err != nil {
			return fmt.Errorf("cannot write %s: %w", file.path, errors.Unwrap(err))
		}
	}
	for _, pair := range renames {
		if err := os.Rename(pair[0], pair[1]); err != nil {
			return err
		}
	}
	return nil
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// table gathers lines whose tab-separated cells are aligned within each paragraph.
type table struct{ bytes.Buffer }

func (t *table) linef(format string, args ...any) { fmt.Fprintf(t, format+"\n", args...) }

func (t *table) print(w io.Writer) error {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := t.WriteTo(aligned)
	return errors.Join(err, aligned.Flush())
}

// plain quotes a name from a model if it could disturb a table or a terminal.
func plain(name string) string {
	if name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}

// nodeNames names the nodes behind a step in a few words.
func nodeNames(nodes []string) string {
	switch len(nodes) {
	case 0:
		return ""
	case 1:
		return plain(nodes[0])
	}
	return fmt.Sprintf("%s to %s (%d nodes)", plain(nodes[0]), plain(nodes[len(nodes)-1]), len(nodes))
}

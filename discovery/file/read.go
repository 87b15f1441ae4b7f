package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/text"
)

var errTooLarge = fmt.Errorf("is over the limit of %d MiB", discovery.MaxListSize>>20)

// version is what one read of the file found.
type version struct {
	data     []byte
	modified time.Time
	err      error
}

// listing is what a file holds.
type listing struct {
	servers []discovery.Server
	skipped []*discovery.RecordError
	whole   bool // it is a JSON array, whose end proves that no part is missing
}

func (v version) equal(w version) bool {
	return (v.err == nil) == (w.err == nil) && v.modified.Equal(w.modified) && bytes.Equal(v.data, w.data)
}

func (v version) parse() (listing, error) {
	if e, ok := errors.AsType[*fs.PathError](v.err); ok {
		return listing{}, e.Err // Watch adds the path
	}
	if v.err != nil {
		return listing{}, v.err
	}
	servers, err := discovery.ParseRecords(v.data)
	list := listing{servers: servers}
	if e, ok := errors.AsType[*discovery.SkippedError](err); ok {
		list.skipped = e.Records
	} else if err != nil {
		return listing{}, err
	}
	content := bytes.TrimSpace(text.Decode(v.data))
	list.whole = bytes.HasPrefix(content, []byte("[")) && json.Valid(content)
	return list, nil
}

func read(path string) version {
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return version{err: err}
	}
	defer f.Close()

	switch info, err := f.Stat(); {
	case err != nil:
		return version{err: err}
	case info.IsDir():
		return version{err: errors.New("is a directory")}
	case !info.Mode().IsRegular():
		return version{err: errors.New("is not a regular file")}
	case info.Size() > discovery.MaxListSize:
		return version{err: errTooLarge}
	}
	data, err := io.ReadAll(io.LimitReader(f, discovery.MaxListSize+1))
	if err != nil {
		return version{err: err}
	}
	if len(data) > discovery.MaxListSize {
		return version{err: errTooLarge}
	}
	info, err := f.Stat() // again, so that a write during the read shows
	if err != nil {
		return version{err: err}
	}
	return version{data: data, modified: info.ModTime()}
}

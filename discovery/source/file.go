package source

import (
	"errors"
	"net/url"
	"path/filepath"

	"github.com/natscout/natscout/discovery/file"
)

func openFile(_ *environment, u *url.URL) (Source, error) {
	p := newParams(u)
	opts := []file.Option{file.Settle(p.duration("settle")), file.RereadEvery(p.duration("reread_every"))}
	if err := p.check(); err != nil {
		return Source{}, err
	}
	path, relative := u.Path, u.Host == "." || u.Host == ".."
	switch {
	case u.User != nil || !relative && u.Host != "" && u.Host != "localhost":
		return Source{}, errors.New("has a host: write file:///path, or file://./path for a relative one")
	case path == "" || path == "/":
		return Source{}, errors.New("names no file: write file:///path")
	case relative:
		path = u.Host + path
	case filepath.VolumeName(path[1:]) != "": // file:///C:/servers, on Windows
		path = path[1:]
	}
	return Source{Backend: file.New(filepath.FromSlash(path), opts...)}, nil
}

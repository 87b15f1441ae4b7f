package file

import (
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fsnotify/fsnotify"
)

// notifier hints that a file may have changed. It watches directories, since a
// watch on a file is lost when the file is replaced. What it misses is left to
// the poll, and so are its errors. The zero value never hints.
type notifier struct {
	changed chan struct{}

	path    string
	watcher *fsnotify.Watcher
	target  atomic.Value // the base name of the file, with links resolved
	running sync.WaitGroup
}

func newNotifier(path string) *notifier {
	path, err := filepath.Abs(path)
	if err != nil {
		return &notifier{}
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return &notifier{}
	}
	n := &notifier{changed: make(chan struct{}, 1), path: path, watcher: watcher}
	n.running.Go(n.relay)
	return n
}

func (n *notifier) relay() {
	for {
		select {
		case event, ok := <-n.watcher.Events:
			if !ok {
				return
			}
			moved := event.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename)
			if !moved && filepath.Base(event.Name) != n.target.Load() {
				continue // a write to a neighbour
			}
		case _, ok := <-n.watcher.Errors: // events may have been lost
			if !ok {
				return
			}
		}
		select {
		case n.changed <- struct{}{}:
		default:
		}
	}
}

// aim moves the watches to where the path leads now: the directory of the file
// itself, and that of each symbolic link in the path.
func (n *notifier) aim() {
	if n.watcher == nil {
		return
	}
	var dirs []string
	for p := n.path; p != filepath.Dir(p); p = filepath.Dir(p) {
		dir, err := filepath.EvalSymlinks(filepath.Dir(p))
		if err != nil {
			continue
		}
		resolved, err := filepath.EvalSymlinks(p)
		if isLinkOrGone := err != nil || resolved != filepath.Join(dir, filepath.Base(p)); isLinkOrGone {
			dirs = append(dirs, dir)
		}
		if err == nil && p == n.path {
			dirs = append(dirs, filepath.Dir(resolved))
			n.target.Store(filepath.Base(resolved))
		}
	}
	for _, dir := range n.watcher.WatchList() {
		if !slices.Contains(dirs, dir) {
			_ = n.watcher.Remove(dir)
		}
	}
	for _, dir := range dirs {
		_ = n.watcher.Add(dir)
	}
}

func (n *notifier) close() {
	if n.watcher != nil {
		n.watcher.Close()
		n.running.Wait()
	}
}

package engine

import "sync"

// mailbox passes values to a function that may block. Only the newest value
// waits its turn, and there is a goroutine only while there is work.
type mailbox[T any] struct {
	handle func(T)

	mu      sync.Mutex
	next    *T
	running bool
}

func newMailbox[T any](handle func(T)) *mailbox[T] { return &mailbox[T]{handle: handle} }

func (m *mailbox[T]) put(value T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.next = &value
	if !m.running {
		m.running = true
		go m.drain()
	}
}

func (m *mailbox[T]) drain() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.next != nil {
		value := *m.next
		m.next = nil
		m.mu.Unlock()
		m.handle(value)
		m.mu.Lock()
	}
	m.running = false
}

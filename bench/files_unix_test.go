//go:build unix

package bench

import (
	"fmt"
	"syscall"
)

// lackOfFiles says why this process cannot open need files, or else nothing.
// Go has already raised the soft limit as far as it goes.
func lackOfFiles(need int) string {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil || float64(limit.Cur) >= float64(need) {
		return ""
	}
	return fmt.Sprintf("needs %d file descriptors, and the limit is %d (ulimit -Hn)", need, limit.Cur)
}

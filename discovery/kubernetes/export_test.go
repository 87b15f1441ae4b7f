package kubernetes

import "github.com/natscout/natscout/internal/kubeapi"

// InPod replaces the process's environment and its service account's folder.
func InPod(env map[string]string, dir string) Option {
	return func(b *backend) { b.pod = kubeapi.Pod{Getenv: func(name string) string { return env[name] }, Dir: dir} }
}

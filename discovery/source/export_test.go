package source

import "github.com/natscout/natscout/internal/kubeapi"

// KubernetesOpener lets a test choose the folder of the pod's service account.
func KubernetesOpener(pod kubeapi.Pod) Opener {
	env := &environment{getenv: pod.Getenv, accountDir: pod.Dir}
	return env.shared(openKubernetes)
}

// OpenClients returns the number of distinct sources that the process has open.
func OpenClients() int {
	sharedMu.Lock()
	defer sharedMu.Unlock()
	return len(sharedSources)
}

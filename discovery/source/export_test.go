package source

// KubernetesOpener lets a test choose the folder of the pod's service account.
var KubernetesOpener = kubernetesOpener

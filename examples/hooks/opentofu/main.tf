# A module that keeps one machine enrolled for as long as it exists. It needs no provider plugin.

variable "id" {
  type        = string
  description = "The minion id"
}

variable "host" {
  type        = string
  description = "[USER@]HOST[:PORT]"
}

variable "instance" {
  type        = string
  description = "The cloud's id of the machine, so that a new machine is enrolled anew"
}

variable "host_key" {
  type        = string
  description = "SHA256:… of its SSH host key. If empty, a host certificate or the profile must vouch for it"
  default     = ""
}

variable "profile" {
  type    = string
  default = "autoscaled"
}

resource "terraform_data" "minion" {
  triggers_replace = { id = var.id, host = var.host, instance = var.instance }

  # Values go through the environment, so the shell never reads them as code.
  # --replace is for a tainted resource, which is replaced without its destroy step.
  provisioner "local-exec" {
    command = <<-SHELL
      provision -p "$PROFILE" --host "$HOST" $${HOST_KEY:+--host-key "$HOST_KEY"} --wait 5m --replace --json -- "$ID"
    SHELL

    environment = { PROFILE = var.profile, ID = var.id, HOST = var.host, HOST_KEY = var.host_key }
  }

  provisioner "local-exec" {
    when        = destroy
    command     = "provision -d -y --json -- \"$ID\""
    environment = { ID = self.triggers_replace.id }
  }
}

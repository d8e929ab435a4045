# A Vagrant provider for tests. Its machines are lab hosts, reached through a forwarded port as VirtualBox's are.
require "open3"
require "socket"

module Lab
  Builtin = Vagrant::Action::Builtin

  def self.run(*command)
    said, status = Open3.capture2e(*command)
    raise "#{command.first(3).join(" ")}: #{said}" unless status.success?

    said.strip
  end

  def self.host(*words) = run(File.expand_path("../bin/host", __dir__), *words)

  def self.next_number = run("bash", "-c", '. "$0" && next_number', File.expand_path("../bin/common.sh", __dir__))

  class Step
    def initialize(app, _env) = @app = app

    def call(env)
      act(env[:machine])
      @app.call(env)
    end
  end

  class Create < Step
    def act(machine)
      return if machine.id

      name = "vagrant#{Lab.next_number}"
      machine.id = name
      address = Lab.host("up", name, "--layer", "extras", "--no-login", "--before", box_setup)
      machine.config.vm.networks.each do |kind, options|
        Lab.run("ip", "-n", name, "address", "add", "#{options[:ip]}/24", "dev", "eth0") if kind == :private_network
      end
      machine.data_dir.join("forward").write(forward(address).join(" "))
    end

    def box_setup
      key = Vagrant.source_root.join("keys/vagrant.pub").read.strip
      <<~SHELL
        useradd --create-home --shell /bin/bash vagrant
        echo 'vagrant ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/vagrant
        su vagrant -c 'mkdir ~/.ssh && echo "#{key}" >~/.ssh/authorized_keys'
      SHELL
    end

    # Takes the first free port, so that one address serves one machine after another.
    def forward(address, port = 2222)
      server = TCPServer.new("127.0.0.1", port)
      relay = File.expand_path("relay.rb", __dir__)
      pid = spawn(RbConfig.ruby, relay, address, 3 => server, in: File::NULL, %i[out err] => File::NULL, pgroup: true)
      server.close
      [port, pid]
    rescue Errno::EADDRINUSE
      forward(address, port + 1)
    end
  end

  class Remove < Step
    def act(machine)
      return unless machine.id

      forward = machine.data_dir.join("forward")
      Process.kill("KILL", forward.read.split.last.to_i) if forward.exist?
      Lab.host("remove", machine.id)
      machine.id = nil
    end
  end

  class Provider < Vagrant.plugin("2", :provider)
    ACTIONS = {
      up: [Builtin::ConfigValidate, Builtin::SyncedFolders, Create, Builtin::WaitForCommunicator],
      provision: [Builtin::Provision],
      destroy: [Remove],
      ssh_run: [Builtin::SSHRun]
    }.freeze

    def initialize(machine) = @machine = machine

    def action(name) = ACTIONS[name]&.inject(Vagrant::Action::Builder.new, :use)

    def ssh_info = @machine.id && { host: "127.0.0.1", port: @machine.data_dir.join("forward").read.to_i }

    def state
      id = @machine.id ? :running : :not_created
      Vagrant::MachineState.new(id, id.to_s, id.to_s)
    end
  end

  class Plugin < Vagrant.plugin("2")
    name "lab"
    provider(:lab, box_optional: true) { Provider }
  end
end

"""clients.py hetzner URL | proxmox PORT CA | aws URL | aws_instances URL:

Works on a fake through a client that we did not write.
"""

import os
import sys

SECRET = os.environ["CLOUD_SECRET"]


def hetzner(url):
    import hcloud

    client = hcloud.Client(token=SECRET, api_endpoint=f"{url}/v1", poll_interval=0.05)
    size = client.server_types.get_by_name("cx23")
    image = next(it for it in client.images.get_all() if it.architecture == size.architecture)
    made = client.servers.create("theirs", size, image, labels={"a": "b"})
    for action in [made.action, *made.next_actions]:
        action.wait_until_finished()
    assert made.root_password
    try:
        client.servers.create("theirs", size, image)
    except hcloud.APIException as error:
        print(error.code)
    (server,) = client.servers.get_all(label_selector="a=b")
    server.shutdown().wait_until_finished()
    server.reload()
    server.reload()
    print(server.status, len(client.servers.get_all()), client.servers.get_by_name("ours").public_net.ipv4.ip)
    server.delete().wait_until_finished()


def proxmox(port, authority):
    from proxmoxer import ProxmoxAPI, ResourceException
    from proxmoxer.tools import Tasks

    api = ProxmoxAPI(
        "localhost", port=int(port), user="lab@pve", token_name="id", token_value=SECRET, verify_ssl=authority
    )

    def wait(task):
        assert Tasks.blocking_status(api, task, polling_interval=0.05)["exitstatus"] == "OK"

    wait(api.nodes("one").qemu(9000).clone.post(newid=api.cluster.nextid.get(vmid=500), name="theirs"))
    guest = api.nodes("one").qemu(500)
    while "lock" in guest.config.get():
        pass
    wait(guest.status.start.post())
    try:
        guest.delete()
    except ResourceException as error:
        print(error.status_code, "running" in error.content)
    wait(guest.status.stop.post())
    wait(guest.delete(purge=1))
    print(*sorted(it["name"] for it in api.cluster.resources.get(type="vm")))


def aws(url):
    """Sets moto's account up, then has it check each signature. Prints a new user's key, and an image."""
    import json

    import boto3
    import requests

    key = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
    iam, ec2, ssm = (boto3.client(name, "eu-west-1", endpoint_url=url, **key) for name in ("iam", "ec2", "ssm"))
    user = iam.create_user(UserName="lab")["User"]["Arn"]
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
    iam.put_user_policy(UserName="lab", PolicyName="all", PolicyDocument=json.dumps(policy))
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": user}}
    iam.create_role(RoleName="boss", AssumeRolePolicyDocument=json.dumps({**policy, "Statement": [trust]}))
    iam.put_role_policy(RoleName="boss", PolicyName="all", PolicyDocument=json.dumps(policy))
    vpc = ec2.create_vpc(CidrBlock="10.99.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.99.0.0/24")["Subnet"]["SubnetId"]
    ec2.create_tags(Resources=[subnet], Tags=[{"Key": "Name", "Value": "inner"}])
    ec2.create_security_group(GroupName="ssh", Description="ssh", VpcId=vpc)
    iam.create_instance_profile(InstanceProfileName="web")
    image = next(it for it in ec2.describe_images()["Images"] if "ubuntu" in it["Name"])
    ssm.put_parameter(Name="/lab/image", Value=image["ImageId"], Type="String")
    own = iam.create_access_key(UserName="lab")["AccessKey"]
    requests.post(f"{url}/moto-api/reset-auth", data=b"0", timeout=10).raise_for_status()
    print(own["AccessKeyId"], own["SecretAccessKey"], image["OwnerId"], image["Name"])


def aws_instances(url):
    """What boto3 makes of all that is in moto's account."""
    import boto3

    ec2 = boto3.client("ec2", "eu-west-1", endpoint_url=url)
    for reservation in ec2.describe_instances()["Reservations"]:
        for it in reservation["Instances"]:
            tags = {tag["Key"]: tag["Value"] for tag in it["Tags"]}
            network = it["NetworkInterfaces"][0] if it["NetworkInterfaces"] else {"Groups": []}
            print(it["State"]["Name"], tags["Name"], tags["team"], it.get("InstanceLifecycle"), end=" ")
            print(it["MetadataOptions"]["HttpTokens"], *(group["GroupName"] for group in network["Groups"]))
    print(len(ec2.describe_key_pairs()["KeyPairs"]), "keys")


globals()[sys.argv[1]](*sys.argv[2:])

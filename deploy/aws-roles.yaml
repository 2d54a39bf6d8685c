# The roles that aws.yaml names, as a CloudFormation template. CHECKED ONLY OFFLINE. Make them once:
#   aws cloudformation deploy --template-file deploy/aws-roles.yaml --stack-name sidelong \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=YOUR_BUCKET
# An account that has never used spot instances also needs:
#   aws iam create-service-linked-role --aws-service-name spot.amazonaws.com
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Bucket: {Type: String, Description: The bucket that holds the run folders}
  Cluster: {Type: String, Default: sidelong, Description: The cluster_name in aws.yaml}

Resources:
  UseBucket:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}/*"}

  StartWorkers:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["ec2:DescribeInstances"]  # AWS cannot narrow this one.
            Resource: "*"
          - Effect: Allow
            Action: ["ec2:RunInstances"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*"}
            Condition: {StringEquals: {"aws:RequestTag/ray-cluster-name": {Ref: Cluster}}}
          - Effect: Allow
            Action: ["ec2:RunInstances"]  # What an instance is made from. Ray tags none of these.
            Resource:
              - {"Fn::Sub": "arn:${AWS::Partition}:ec2:*::image/*"}
              - {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:key-pair/*"}
              - {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:network-interface/*"}
              - {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:security-group/*"}
              - {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:spot-instances-request/*"}
              - {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:subnet/*"}
              - {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:volume/*"}
          - Effect: Allow
            Action: ["ec2:CreateTags"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*"}
            Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
          - Effect: Allow
            Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*"}
            Condition: {StringEquals: {"aws:ResourceTag/ray-cluster-name": {Ref: Cluster}}}
          - Effect: Allow
            Action: ["iam:PassRole"]
            Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
            Condition: {StringEquals: {"iam:PassedToService": ec2.amazonaws.com}}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [{Ref: UseBucket}, {Ref: StartWorkers}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [{Ref: UseBucket}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: sidelong-head, Roles: [{Ref: HeadRole}]}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: sidelong-worker, Roles: [{Ref: WorkerRole}]}

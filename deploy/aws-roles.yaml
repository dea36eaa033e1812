# The roles that deploy/aws.yaml names, as a CloudFormation template. It has met only a mock of AWS.
AWSTemplateFormatVersion: "2010-09-09"
Description: Roles for the head and the workers of a shardjoin cluster

Parameters:
  Bucket:
    Type: String
    Description: The bucket that holds the jobs' state, input and output
  ClusterName:
    Type: String
    Default: shardjoin
    Description: The cluster_name of aws.yaml

Resources:
  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetBucketLocation"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [{Ref: BucketAccess}]

  # The head runs jobs too, and it starts and ends the workers.
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [{Ref: BucketAccess}]
      Policies:
        - PolicyName: workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ec2:Describe*", "ec2:RunInstances"]
                Resource: "*"
              - Effect: Allow
                Action: ["iam:PassRole"]
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
              - Effect: Allow
                Action: ["ec2:CreateTags"]
                Resource: "*"
                Condition:
                  StringEquals: {"ec2:CreateAction": RunInstances}
              - Effect: Allow
                Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
                Resource: "*"
                Condition:
                  StringEquals: {"aws:ResourceTag/ray-cluster-name": {Ref: ClusterName}}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: {"Fn::Sub": "${ClusterName}-head"}
      Roles: [{Ref: HeadRole}]

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: {"Fn::Sub": "${ClusterName}-worker"}
      Roles: [{Ref: WorkerRole}]
